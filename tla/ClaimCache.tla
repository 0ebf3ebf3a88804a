----------------------------- MODULE ClaimCache -----------------------------
(***************************************************************************)
(* Runs that share one collection, under one fingerprint, in one file.     *)
(* An action is one transaction, or one step under a run's apply mutex.    *)
(* A refusal is a step too, so that it can be compared with the engine's.  *)
(* Laws.tla says what must hold.                                           *)
(***************************************************************************)
EXTENDS Integers, Sequences, FiniteSets

CONSTANTS Runs,
          Keys,     \* a key stands for a row, and for the subset that holds it
          Mode,     \* "eager" or "on demand"
          Lifetime  \* of a claim, in ticks; a leader's lease lasts one tick

VARIABLES head,  \* the head's physical ID, or None
          gen,   \* every generation so far; its place is its physical ID
          claim, \* claim[r].own is read under; claim[r].back is on the way to the head
          run,   \* what each run holds in memory
          step   \* the last step and its outcome; no action reads it

file == <<head, gen, claim>>
vars == <<head, gen, claim, run, step>>

None == 0
Slots == {"own", "back"}

Empty == [stored |-> TRUE, rows |-> {}, settled |-> {}, evidence |-> "unknown",
          version |-> 0, term |-> 0, leader |-> None, leased |-> FALSE]
Reclaimed == [Empty EXCEPT !.stored = FALSE]

\* left counts the ticks to expiry, so it is 0 at the exact expiry.
NoClaim == [gen |-> None, left |-> 0, demands |-> {}]
ClaimOn(g) == [gen |-> g, left |-> Lifetime, demands |-> {}]
NoClaims == [own |-> NoClaim, back |-> NoClaim]

NoWork == [gen |-> None, term |-> 0, rows |-> {}]
NoRead == [open |-> FALSE, outlived |-> FALSE, rows |-> {}]
NoNotice == [gen |-> None, version |-> 0]
Down == [gen   |-> None,     \* the physical ID that it is bound to
         term  |-> 0,        \* the term in which it believes that it leads
         wants |-> {},       \* its active demands
         seen  |-> 0,        \* the last version that it knows of
         fetch |-> NoWork,   \* source work under way
         reset |-> NoWork,   \* a reset being staged
         read  |-> NoRead,   \* a read under way
         inbox |-> NoNotice] \* a notice waiting for the apply mutex

Init == /\ head = None
        /\ gen = <<>>
        /\ claim = [r \in Runs |-> NoClaims]
        /\ run = [r \in Runs |-> Down]
        /\ step = [action |-> "Init", run |-> None, key |-> None, outcome |-> "ok"]

Did(action, r, k, outcome) ==
    step' = [action |-> action, run |-> r, key |-> k, outcome |-> outcome]

Refuse(action, r, k, why) == Did(action, r, k, why) /\ UNCHANGED file

Up(r) == run[r].gen # None
Live(c) == c.gen # None /\ c.left > 0
LiveOn(g) == {c \in {claim[r][s] : r \in Runs, s \in Slots} : Live(c) /\ c.gen = g}
Demanded(g) == UNION {c.demands : c \in LiveOn(g)}
NewID == Len(gen) + 1

-----------------------------------------------------------------------------
(* The decisions. Each fault in Faults.tla replaces one of them.           *)

Admits(c) == Live(c)
MovesHead(c) == Live(c) /\ c.gen = head
Successor(old) == Empty
LeftBehind(old) == old
HoldsTerm(r) == run[r].term = gen[run[r].gen].term
StillCurrent(work, g) == work.gen = g /\ work.term = gen[g].term
AfterSubset(evidence) == evidence
WhileStaging(rows) == rows
HandsOut(r) == Live(claim[r].own) /\ ~run[r].read.outlived
Routes(notice, r) == notice.gen = run[r].gen /\ notice.version > run[r].seen
SettledAt(r, g) == run[r].wants \subseteq gen[g].settled
Reclaims(g) == g # head /\ LiveOn(g) = {}

-----------------------------------------------------------------------------
(* Claims and generations                                                  *)

\* A leader's term ends with its claim.
Without(r) == [g \in DOMAIN gen |->
    IF gen[g].leader = r THEN [gen[g] EXCEPT !.leader = None, !.leased = FALSE] ELSE gen[g]]

\* r gives up its claims for c. What it began under the old ones is still in flight.
Bind(r, c, gens) ==
    /\ gen' = gens
    /\ claim' = [claim EXCEPT ![r] = [own |-> c, back |-> NoClaim]]
    /\ run' = [run EXCEPT ![r].gen = c.gen, ![r].term = 0, ![r].seen = gens[c.gen].version,
                          ![r].read.outlived = run[r].read.open]

Join(r) ==
    IF head # None /\ gen[head].evidence # "incompatible"
    THEN Bind(r, ClaimOn(head), Without(r)) /\ UNCHANGED head
    ELSE Bind(r, ClaimOn(NewID), Append(Without(r), Empty)) /\ head' = NewID

Leave(r) ==
    LET old == run[r].gen
    IN Bind(r, ClaimOn(NewID), Append([Without(r) EXCEPT ![old] = LeftBehind(@)], Successor(gen[old])))

\* A crashed run's name is free again once its claims have been deleted.
Open(r) == ~Up(r) /\ claim[r] = NoClaims /\ Join(r) /\ Did("Open", r, None, "ok")

Rotate(r) ==
    /\ Up(r)
    /\ Leave(r)
    /\ head' = IF MovesHead(claim[r].own) THEN NewID ELSE head
    /\ Did("Rotate", r, None, "ok")

Renew(r) ==
    /\ Up(r)
    /\ UNCHANGED <<head, gen, run>>
    /\ IF Admits(claim[r].own)
       THEN claim' = [claim EXCEPT ![r].own.left = Lifetime] /\ Did("Renew", r, None, "ok")
       ELSE Refuse("Renew", r, None, "expired")

Release(r) ==
    /\ Up(r)
    /\ gen' = Without(r)
    /\ claim' = [claim EXCEPT ![r] = NoClaims]
    /\ run' = [run EXCEPT ![r] = Down]
    /\ UNCHANGED head
    /\ Did("Release", r, None, "ok")

\* The claims stay until they expire. The leader's lock goes at once.
Crash(r) ==
    /\ Up(r)
    /\ gen' = Without(r)
    /\ run' = [run EXCEPT ![r] = Down]
    /\ UNCHANGED <<head, claim>>
    /\ Did("Crash", r, None, "ok")

Tick ==
    /\ claim' = [r \in Runs |-> [s \in Slots |->
                    [claim[r][s] EXCEPT !.left = IF @ > 0 THEN @ - 1 ELSE 0]]]
    /\ gen' = [g \in DOMAIN gen |-> [gen[g] EXCEPT !.leased = FALSE]]
    /\ UNCHANGED <<head, run>>
    /\ Did("Tick", None, None, "ok")

Reclaim ==
    /\ claim' = [r \in Runs |-> [s \in Slots |-> IF Live(claim[r][s]) THEN claim[r][s] ELSE NoClaim]]
    /\ gen' = [g \in DOMAIN gen |-> IF Reclaims(g) THEN Reclaimed ELSE gen[g]]
    /\ UNCHANGED <<head, run>>
    /\ Did("Reclaim", None, None, "ok")

-----------------------------------------------------------------------------
(* Leaders and writes                                                      *)

Lead(r) ==
    LET g == run[r].gen IN
    /\ Up(r)
    /\ CASE ~Admits(claim[r].own) -> Refuse("Lead", r, None, "expired") /\ UNCHANGED run
         [] Admits(claim[r].own) /\ gen[g].leased -> Refuse("Lead", r, None, "follows") /\ UNCHANGED run
         [] OTHER -> /\ gen' = [gen EXCEPT ![g].term = @ + 1, ![g].leader = r, ![g].leased = TRUE]
                     /\ run' = [run EXCEPT ![r].term = gen[g].term + 1]
                     /\ UNCHANGED <<head, claim>>
                     /\ Did("Lead", r, None, "ok")

\* Every write checks the claim, then the term. It stores written, or nothing.
Lands(r, current) == Admits(claim[r].own) /\ current
Write(action, r, k, current, written) ==
    IF Lands(r, current)
    THEN /\ gen' = [gen EXCEPT ![run[r].gen] = written]
         /\ UNCHANGED <<head, claim>>
         /\ Did(action, r, k, "ok")
    ELSE Refuse(action, r, k, IF Admits(claim[r].own) THEN "fenced" ELSE "expired")

Mine(r) == gen[run[r].gen]
Believes(r) == run[r].term > 0
Committed(g, rows) == [g EXCEPT !.rows = rows, !.version = @ + 1]

Commit(r, k) ==
    /\ Believes(r)
    /\ Write("Commit", r, k, HoldsTerm(r), Committed(Mine(r), Mine(r).rows \cup {k}))
    /\ UNCHANGED run

Distrust(r) ==
    /\ Believes(r)
    /\ Write("Distrust", r, None, HoldsTerm(r), [Mine(r) EXCEPT !.evidence = "incompatible"])
    /\ UNCHANGED run

BeginReset(r) ==
    /\ Believes(r) /\ run[r].reset = NoWork
    /\ Write("BeginReset", r, None, HoldsTerm(r), [Mine(r) EXCEPT !.term = @ + 1])
    /\ run' = IF ~Lands(r, HoldsTerm(r)) THEN run
              ELSE [run EXCEPT ![r].term = Mine(r).term + 1,
                               ![r].reset = [gen |-> run[r].gen, term |-> Mine(r).term + 1, rows |-> {}]]

Stage(r, k) ==
    /\ run[r].reset # NoWork
    /\ Write("Stage", r, k, StillCurrent(run[r].reset, run[r].gen), [Mine(r) EXCEPT !.rows = WhileStaging(@)])
    /\ run' = IF Lands(r, StillCurrent(run[r].reset, run[r].gen)) THEN [run EXCEPT ![r].reset.rows = @ \cup {k}]
              ELSE [run EXCEPT ![r].reset = NoWork]

Swap(r) ==
    LET staged == run[r].reset.rows IN
    /\ run[r].reset # NoWork
    /\ Write("Swap", r, None, StillCurrent(run[r].reset, run[r].gen),
             IF Mode = "eager" THEN [Committed(Mine(r), staged) EXCEPT !.evidence = "complete"]
             ELSE [Committed(Mine(r), staged) EXCEPT !.evidence = "unknown", !.settled = staged])
    /\ run' = [run EXCEPT ![r].reset = NoWork]

-----------------------------------------------------------------------------
(* Demands and recovery                                                    *)

Demand(r, k) ==
    /\ Mode = "on demand" /\ Up(r) /\ k \notin claim[r].own.demands
    /\ IF Admits(claim[r].own)
       THEN /\ claim' = [claim EXCEPT ![r].own.demands = @ \cup {k}]
            /\ run' = [run EXCEPT ![r].wants = @ \cup {k}]
            /\ UNCHANGED <<head, gen>>
            /\ Did("Demand", r, k, "ok")
       ELSE Refuse("Demand", r, k, "expired") /\ UNCHANGED run

Fetch(r, k) ==
    /\ Believes(r) /\ run[r].fetch = NoWork /\ Admits(claim[r].own)
    /\ k \in Demanded(run[r].gen) \ Mine(r).settled
    /\ run' = [run EXCEPT ![r].fetch = [gen |-> run[r].gen, term |-> run[r].term, rows |-> {k}]]
    /\ UNCHANGED file
    /\ Did("Fetch", r, k, "ok")

Settle(r) ==
    LET loaded == run[r].fetch.rows IN
    /\ run[r].fetch # NoWork
    /\ Write("Settle", r, None, StillCurrent(run[r].fetch, run[r].gen),
             [Committed(Mine(r), Mine(r).rows \cup loaded)
                EXCEPT !.settled = @ \cup loaded, !.evidence = AfterSubset(@)])
    /\ run' = [run EXCEPT ![r].fetch = NoWork]

Recover(r) ==
    /\ Up(r) /\ ~Live(claim[r].own)
    /\ IF Mode = "on demand" /\ LiveOn(head) # {} THEN Leave(r) /\ UNCHANGED head ELSE Join(r)
    /\ Did("Recover", r, None, "ok")

AskHead(r) ==
    /\ Mode = "on demand" /\ Up(r) /\ run[r].gen # head
    /\ Live(claim[r].own) /\ ~Live(claim[r].back) /\ gen[head].evidence # "incompatible"
    /\ claim' = [claim EXCEPT ![r].back = [ClaimOn(head) EXCEPT !.demands = run[r].wants]]
    /\ UNCHANGED <<head, gen, run>>
    /\ Did("AskHead", r, None, "ok")

MoveBack(r) ==
    /\ Up(r) /\ Admits(claim[r].back) /\ SettledAt(r, claim[r].back.gen)
    /\ Bind(r, claim[r].back, Without(r))
    /\ UNCHANGED head
    /\ Did("MoveBack", r, None, "ok")

-----------------------------------------------------------------------------
(* Reads and notices                                                       *)

BeginRead(r) ==
    /\ Up(r) /\ ~run[r].read.open
    /\ UNCHANGED file
    /\ IF Admits(claim[r].own)
       THEN /\ run' = [run EXCEPT ![r].read = [NoRead EXCEPT !.open = TRUE, !.rows = Mine(r).rows]]
            /\ Did("BeginRead", r, None, "ok")
       ELSE Did("BeginRead", r, None, "expired") /\ UNCHANGED run

EndRead(r) ==
    /\ run[r].read.open
    /\ run' = [run EXCEPT ![r].read = NoRead]
    /\ UNCHANGED file
    /\ Did("EndRead", r, None, IF HandsOut(r) THEN "ok" ELSE "expired")

Notify(r) ==
    /\ Up(r) /\ run[r].inbox = NoNotice /\ Mine(r).version > 0
    /\ run' = [run EXCEPT ![r].inbox = [gen |-> run[r].gen, version |-> Mine(r).version]]
    /\ UNCHANGED file
    /\ Did("Notify", r, None, "ok")

Deliver(r) ==
    LET applies == Routes(run[r].inbox, r) IN
    /\ run[r].inbox # NoNotice
    /\ run' = [run EXCEPT ![r].inbox = NoNotice, ![r].seen = IF applies THEN run[r].inbox.version ELSE @]
    /\ UNCHANGED file
    /\ Did("Deliver", r, None, IF applies THEN "ok" ELSE "ignored")

-----------------------------------------------------------------------------
FileActions == {"Tick", "Reclaim"}
KeyActions == {"Commit", "Stage", "Demand", "Fetch"}
RunActions == {"Open", "Rotate", "Renew", "Release", "Crash", "Lead", "Distrust",
               "BeginReset", "Swap", "Settle", "Recover", "AskHead", "MoveBack",
               "BeginRead", "EndRead", "Notify", "Deliver"}
AllActions == FileActions \cup KeyActions \cup RunActions

Calls(actions) == ((actions \cap FileActions) \X {None} \X {None})
             \cup ((actions \cap RunActions) \X Runs \X {None})
             \cup ((actions \cap KeyActions) \X Runs \X Keys)

Do(a, r, k) ==
    CASE a = "Open" -> Open(r)             [] a = "Rotate" -> Rotate(r)
      [] a = "Renew" -> Renew(r)           [] a = "Release" -> Release(r)
      [] a = "Crash" -> Crash(r)           [] a = "Tick" -> Tick
      [] a = "Reclaim" -> Reclaim          [] a = "Lead" -> Lead(r)
      [] a = "Commit" -> Commit(r, k)      [] a = "Distrust" -> Distrust(r)
      [] a = "BeginReset" -> BeginReset(r) [] a = "Stage" -> Stage(r, k)
      [] a = "Swap" -> Swap(r)             [] a = "Demand" -> Demand(r, k)
      [] a = "Fetch" -> Fetch(r, k)        [] a = "Settle" -> Settle(r)
      [] a = "Recover" -> Recover(r)       [] a = "AskHead" -> AskHead(r)
      [] a = "MoveBack" -> MoveBack(r)     [] a = "BeginRead" -> BeginRead(r)
      [] a = "EndRead" -> EndRead(r)       [] a = "Notify" -> Notify(r)
      [] a = "Deliver" -> Deliver(r)

Take(actions) == \E c \in Calls(actions) : Do(c[1], c[2], c[3])

Spec == Init /\ [][Take(AllActions)]_vars
=============================================================================
