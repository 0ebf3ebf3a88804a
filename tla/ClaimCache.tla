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
          Lifetime, \* of a claim, in ticks; a leader's lease lasts one tick
          MaxRewind \* how many ticks the clock may fall behind its latest reading

VARIABLES head,   \* the head's physical ID, or None
          gen,    \* every generation so far; its place is its physical ID
          claim,  \* the rows: claim[r].own is read under, claim[r].back leads back to the head
          run,    \* what each run holds in memory
          slack,  \* how many ticks the clock may still step back
          server, \* how many commits the server has made
          step    \* the last step and its outcome; no action reads it

file == <<head, gen, claim>>
vars == <<head, gen, claim, run, slack, server, step>>

None == 0
Slots == {"own", "back"}

\* Times are ticks from now, so a claim or a lease has 0 left at its exact expiry.
Empty == [stored |-> TRUE, rows |-> {}, settled |-> {}, evidence |-> "unknown",
          version |-> 0, term |-> 0, leader |-> None, lease |-> 0,
          asked |-> 0, served |-> 0, \* the last ticket that was asked, and answered
          asOf |-> 0]                \* history: the server's commit that the rows have reached
Reclaimed == [Empty EXCEPT !.stored = FALSE]

NoClaim == [gen |-> None, left |-> 0, demands |-> {}]
NoClaims == [own |-> NoClaim, back |-> NoClaim]
ClaimOn(g) == [gen |-> g, left |-> Lifetime, demands |-> {}]

\* Work is outlived once its run has given up the claim that it began under.
NoWork == [gen |-> None, term |-> 0, rows |-> {}, outlived |-> FALSE,
           ticket |-> 0, asOf |-> 0, \* of a step of the source, when it began
           version |-> 0]            \* of a read
NoNotice == [gen |-> None, version |-> 0, rows |-> {}]

\* Beside the ticket is history: how far the run's own generation had got when it asked, and
\* the term there, unless another run led it.
NoMove == [ticket |-> 0, asOf |-> 0, term |-> 0]

Down == [gen   |-> None,     \* the physical ID that it is bound to
         dead  |-> FALSE,    \* its handle has reported the claim dead
         term  |-> 0,        \* the term in which it believes that it leads
         wants |-> {},       \* its active demands
         seen  |-> 0,        \* the last version that it knows of
         shows |-> {},       \* the rows that its live queries have been given
         from  |-> 0,        \* history: the version when it took its claim
         since |-> 0,        \* the head's version when it took its claim back
         move  |-> NoMove,   \* what it has asked of the head under that claim
         fetch |-> NoWork,   \* a subset on its way from the source
         reset |-> NoWork,   \* a reset being staged
         read  |-> NoWork,   \* a read under way
         inbox |-> NoNotice] \* a notice waiting for the apply mutex

Init == /\ head = None
        /\ gen = <<>>
        /\ claim = [r \in Runs |-> NoClaims]
        /\ run = [r \in Runs |-> Down]
        /\ slack = 0
        /\ server = 0
        /\ step = [action |-> "Init", run |-> None, key |-> None, outcome |-> "ok"]

Did(action, r, k, outcome) ==
    step' = [action |-> action, run |-> r, key |-> k, outcome |-> outcome]

Up(r) == run[r].gen # None
Mine(r) == gen[run[r].gen]
NewID == Len(gen) + 1
Live(c) == c.left > 0
ClaimsOn(g, runs) == {c \in {claim[r][s] : r \in runs, s \in Slots} : c.gen = g}
Held(g, runs) == \E c \in ClaimsOn(g, runs) : Live(c)
Demanded(g) == UNION {c.demands : c \in ClaimsOn(g, Runs)}
Max(a, b) == IF a > b THEN a ELSE b

\* A lead ends with its claim.
Deposed(runs) == [g \in DOMAIN gen |->
    IF gen[g].leader \in runs THEN [gen[g] EXCEPT !.leader = None, !.lease = 0] ELSE gen[g]]

-----------------------------------------------------------------------------
(* The decisions. Each fault in Faults.tla replaces one of them.           *)

Admits(r) == Live(claim[r].own) /\ ~run[r].dead
MovesHead(r) == Admits(r) /\ run[r].gen = head
Successor(old) == Empty
LeftBehind(old) == old
Swept(c) == IF Live(c) THEN c ELSE NoClaim
Reclaims(g) == g # head /\ ~Held(g, Runs)
HoldsTerm(r, term) == Mine(r).leader = r /\ Mine(r).term = term
Outlived(work) == work.outlived
AfterSubset(evidence) == evidence
WhileStaging(rows) == rows
HandsOut(r) == Admits(r) /\ ~run[r].read.outlived
Routes(notice, r) == notice.gen = run[r].gen /\ notice.version > run[r].seen
StartsAt(r, version) == version
Stores(r, lands) == lands
AfterSwap(settled, loaded) == loaded
Answers(work, g) == work.ticket
Answered(r) == gen[claim[r].back.gen].served >= run[r].move.ticket
Silenced(r) == Deposed({r})

-----------------------------------------------------------------------------
(* Admission                                                               *)

\* A handle that has found its claim dead remembers it.
Checked(r) == [run EXCEPT ![r].dead = ~Admits(r)]
CheckedBy(r, work) == IF work.outlived THEN run ELSE Checked(r)

\* admitted is the rest of the action, if the claim is live.
Admit(action, r, k, admitted) ==
    /\ Up(r)
    /\ IF Admits(r) THEN admitted
       ELSE run' = Checked(r) /\ UNCHANGED file /\ Did(action, r, k, "expired")

\* Whoever acts on another's expiry deletes the expired claims.
Sweep == [r \in Runs |-> [s \in Slots |-> Swept(claim[r][s])]]
Expired == {r \in Runs : ~Live(claim[r].own)}

-----------------------------------------------------------------------------
(* Claims and generations                                                  *)

Outlive(work) == [work EXCEPT !.outlived = work.gen # None]

\* r gives up its claims for c. What it began under the old ones is still in flight.
Bind(r, c, version, claims) ==
    /\ claim' = [claims EXCEPT ![r] = [own |-> c, back |-> NoClaim]]
    /\ run' = [run EXCEPT ![r].gen = c.gen, ![r].dead = FALSE, ![r].term = 0,
                          ![r].seen = StartsAt(r, version), ![r].from = version, ![r].shows = gen'[c.gen].rows,
                          ![r].since = 0, ![r].move = NoMove, ![r].read = Outlive(@),
                          ![r].fetch = Outlive(@), ![r].reset = Outlive(@)]

\* Whoever claims the head creates one that is missing, and rotates one that is incompatible.
Usable == head # None /\ gen[head].evidence # "incompatible"
NextHead == IF Usable THEN head ELSE NewID
HeadVersion == IF Usable THEN gen[head].version ELSE 0
EnsureHead(gens) == head' = NextHead /\ gen' = IF Usable THEN gens ELSE Append(gens, Empty)

Join(r, gens, claims) == EnsureHead(gens) /\ Bind(r, ClaimOn(NextHead), HeadVersion, claims)

Leave(r, gens, claims) ==
    /\ gen' = Append([gens EXCEPT ![run[r].gen] = LeftBehind(@)], Successor(Mine(r)))
    /\ Bind(r, ClaimOn(NewID), 0, claims)

\* A crashed run's name is free again once its claims have been deleted.
Open(r) == ~Up(r) /\ claim[r] = NoClaims /\ Join(r, gen, claim) /\ Did("Open", r, None, "ok")

\* A run that finds its generation incompatible claims the head again.
Reopen(r) ==
    /\ Up(r) /\ Mine(r).evidence = "incompatible"
    /\ Join(r, Deposed({r}), claim)
    /\ Did("Reopen", r, None, "ok")

Rotate(r) ==
    /\ Up(r)
    /\ Leave(r, Deposed({r}), claim)
    /\ head' = IF MovesHead(r) THEN NewID ELSE head
    /\ Did("Rotate", r, None, "ok")

Renew(r) == Admit("Renew", r, None,
    /\ claim' = [claim EXCEPT ![r].own.left = IF @ > Lifetime THEN @ ELSE Lifetime]
    /\ UNCHANGED <<head, gen, run>>
    /\ Did("Renew", r, None, "ok"))

Stop(r) == Up(r) /\ gen' = Deposed({r}) /\ run' = [run EXCEPT ![r] = Down] /\ UNCHANGED head

Release(r) == Stop(r) /\ claim' = [claim EXCEPT ![r] = NoClaims] /\ Did("Release", r, None, "ok")

\* The leader's lock goes at once. The claims stay until they expire.
Crash(r) == Stop(r) /\ UNCHANGED claim /\ Did("Crash", r, None, "ok")

Reclaim ==
    /\ claim' = Sweep
    /\ gen' = [g \in DOMAIN gen |-> IF Reclaims(g) THEN Reclaimed ELSE Deposed(Expired)[g]]
    /\ UNCHANGED <<head, run>>
    /\ Did("Reclaim", None, None, "ok")

-----------------------------------------------------------------------------
(* Time                                                                    *)

\* What lies further back than the clock can go needs no exact age.
Advance(ticks) ==
    LET Age(left) == IF left - ticks > -slack' THEN left - ticks ELSE -slack' IN
    /\ claim' = [r \in Runs |-> [s \in Slots |->
                    IF claim[r][s] = NoClaim THEN NoClaim ELSE [claim[r][s] EXCEPT !.left = Age(@)]]]
    /\ gen' = [g \in DOMAIN gen |->
                    IF gen[g].leader = None THEN gen[g] ELSE [gen[g] EXCEPT !.lease = Age(@)]]
    /\ UNCHANGED <<head, run>>

Tick ==
    /\ slack' = IF slack < MaxRewind THEN slack + 1 ELSE slack
    /\ Advance(1)
    /\ Did("Tick", None, None, "ok")

\* The server commits. Rows are only keys here, so all that changes is what counts as fresh.
Change == server' = server + 1 /\ UNCHANGED <<file, run>> /\ Did("Change", None, None, "ok")

Rewind == slack > 0 /\ slack' = slack - 1 /\ Advance(-1) /\ Did("Rewind", None, None, "ok")

-----------------------------------------------------------------------------
(* Leaders and writes                                                      *)

\* A leader that leads again keeps its term, and starts its lease anew.
Lead(r) == Admit("Lead", r, None,
    IF Mine(r).leader # r /\ Mine(r).lease > 0
    THEN UNCHANGED <<file, run>> /\ Did("Lead", r, None, "follows")
    ELSE LET term == IF Mine(r).leader = r THEN Mine(r).term ELSE Mine(r).term + 1 IN
         /\ gen' = [Deposed(Expired) EXCEPT ![run[r].gen] = [@ EXCEPT !.term = term, !.leader = r, !.lease = 1]]
         /\ claim' = Sweep
         /\ run' = [run EXCEPT ![r].term = term]
         /\ UNCHANGED head
         /\ Did("Lead", r, None, "ok"))

Believes(r) == run[r].term > 0

\* The lock goes even if the write is refused.
Resign(r) ==
    /\ Believes(r)
    /\ gen' = Deposed({r})
    /\ run' = Checked(r)
    /\ UNCHANGED <<head, claim>>
    /\ Did("Resign", r, None, IF Admits(r) THEN "ok" ELSE "expired")

\* What work captures when it begins.
Begun(r, rows) == [NoWork EXCEPT !.gen = run[r].gen, !.term = run[r].term, !.rows = rows,
                                 !.ticket = Mine(r).asked, !.asOf = server]
Now(r) == Begun(r, {})

\* Every write checks the claim, and then the term.
Verdict(r, work) == IF Outlived(work) \/ ~Admits(r) THEN "expired"
                    ELSE IF HoldsTerm(r, work.term) THEN "ok" ELSE "fenced"
Lands(r, work) == Verdict(r, work) = "ok"

Write(action, r, k, work, written) ==
    /\ gen' = IF Stores(r, Lands(r, work)) THEN [gen EXCEPT ![run[r].gen] = written] ELSE gen
    /\ UNCHANGED <<head, claim>>
    /\ Did(action, r, k, Verdict(r, work))

Committed(r, rows) == [Mine(r) EXCEPT !.rows = rows, !.version = @ + 1]

\* A step of the source answers the tickets that were asked before it began.
Freshened(g, work) == [g EXCEPT !.served = Max(@, Answers(work, g)), !.asOf = Max(@, work.asOf)]

\* The stream brings a row by itself, which answers no ticket.
Commit(r, k) ==
    /\ Believes(r)
    /\ Write("Commit", r, k, Now(r), [Committed(r, Mine(r).rows \cup {k}) EXCEPT !.asOf = server])
    /\ run' = Checked(r)

Distrust(r) ==
    /\ Believes(r)
    /\ Write("Distrust", r, None, Now(r), [Mine(r) EXCEPT !.evidence = "incompatible"])
    /\ run' = Checked(r)

BeginReset(r) ==
    LET term == Mine(r).term + 1 IN
    /\ Believes(r) /\ run[r].reset = NoWork
    /\ Write("BeginReset", r, None, Now(r), [Mine(r) EXCEPT !.term = term])
    /\ run' = IF Lands(r, Now(r))
              THEN [run EXCEPT ![r].term = term, ![r].reset = [Now(r) EXCEPT !.term = term]]
              ELSE Checked(r)

Stage(r, k) ==
    LET work == run[r].reset IN
    /\ work # NoWork
    /\ Write("Stage", r, k, work, [Mine(r) EXCEPT !.rows = WhileStaging(@)])
    /\ run' = [CheckedBy(r, work) EXCEPT ![r].reset =
                  IF Lands(r, work) THEN [work EXCEPT !.rows = @ \cup {k}] ELSE NoWork]

Swap(r) ==
    LET work == run[r].reset IN
    /\ work # NoWork
    /\ Write("Swap", r, None, work,
             [Freshened(Committed(r, work.rows), work) EXCEPT
                 !.evidence = IF Mode = "eager" THEN "complete" ELSE "unknown",
                 !.settled = AfterSwap(@, work.rows \cap Demanded(work.gen))])
    /\ run' = [CheckedBy(r, work) EXCEPT ![r].reset = NoWork]

-----------------------------------------------------------------------------
(* Demands and recovery                                                    *)

Demand(r, k) ==
    /\ Mode = "on demand" /\ k \notin claim[r].own.demands
    /\ Admit("Demand", r, k,
             /\ claim' = [claim EXCEPT ![r].own.demands = @ \cup {k}]
             /\ run' = [run EXCEPT ![r].wants = @ \cup {k}]
             /\ UNCHANGED <<head, gen>>
             /\ Did("Demand", r, k, "ok"))

Request(action, r, k, rows) ==
    /\ run[r].fetch = NoWork /\ run[r].reset = NoWork
    /\ run' = IF Lands(r, Now(r)) THEN [run EXCEPT ![r].fetch = Begun(r, rows)] ELSE Checked(r)
    /\ UNCHANGED file
    /\ Did(action, r, k, Verdict(r, Now(r)))

\* The leader loads anyone's demands, and pulls for anyone's ticket.
Fetch(r, k) == Believes(r) /\ k \in Demanded(run[r].gen) \ Mine(r).settled /\ Request("Fetch", r, k, {k})
Pull(r) == Believes(r) /\ Mine(r).asked > Mine(r).served /\ Request("Pull", r, None, {})

Settle(r) ==
    LET work == run[r].fetch
        loaded == [Committed(r, Mine(r).rows \cup work.rows) EXCEPT !.settled = @ \cup work.rows,
                                                                    !.evidence = AfterSubset(@)]
    IN /\ work # NoWork
       /\ Write("Settle", r, None, work, Freshened(IF work.rows = {} THEN Mine(r) ELSE loaded, work))
       /\ run' = [CheckedBy(r, work) EXCEPT ![r].fetch = NoWork]

Recover(r) ==
    /\ Up(r) /\ ~Admits(r)
    /\ IF Mode = "eager" THEN Join(r, Deposed({r}), claim)
       ELSE IF Held(head, Runs \ {r}) THEN Leave(r, Deposed(Expired \cup {r}), Sweep) /\ UNCHANGED head
       ELSE Join(r, Deposed(Expired \cup {r}), Sweep)
    /\ Did("Recover", r, None, "ok")

\* A run that is off the head takes a second claim there, with its demands.
Approach(r) ==
    /\ Mode = "on demand" /\ Up(r) /\ run[r].gen # head /\ Admits(r) /\ ~Live(claim[r].back)
    /\ EnsureHead(gen)
    /\ claim' = [claim EXCEPT ![r].back = [ClaimOn(NextHead) EXCEPT !.demands = run[r].wants]]
    /\ run' = [run EXCEPT ![r].since = HeadVersion, ![r].move = NoMove]
    /\ Did("Approach", r, None, "ok")

\* It stops its own source, and asks the head to get fresh.
Ask(r) ==
    LET g == claim[r].back.gen IN
    /\ Up(r) /\ Admits(r) /\ Live(claim[r].back) /\ run[r].move = NoMove
    /\ gen' = [Silenced(r) EXCEPT ![g].asked = @ + 1]
    /\ run' = [run EXCEPT ![r].move = [ticket |-> gen[g].asked + 1, asOf |-> Mine(r).asOf,
                                       term |-> IF Mine(r).leader \in {r, None} THEN Mine(r).term ELSE -1]]
    /\ UNCHANGED <<head, claim>>
    /\ Did("Ask", r, None, "ok")

\* It moves once that generation has answered its ticket, and every demand that its own does.
Adopt(r) ==
    LET c == claim[r].back IN
    /\ Up(r) /\ Live(c) /\ run[r].move # NoMove /\ Answered(r)
    /\ run[r].wants \cap Mine(r).settled \subseteq gen[c.gen].settled
    /\ gen' = Deposed({r})
    /\ Bind(r, c, run[r].since, claim)
    /\ UNCHANGED head
    /\ Did("Adopt", r, None, "ok")

-----------------------------------------------------------------------------
(* Reads and notices                                                       *)

BeginRead(r) ==
    /\ run[r].read = NoWork
    /\ Admit("BeginRead", r, None,
             /\ run' = [run EXCEPT ![r].read = [NoWork EXCEPT !.gen = run[r].gen, !.rows = Mine(r).rows,
                                                              !.version = Mine(r).version]]
             /\ UNCHANGED file
             /\ Did("BeginRead", r, None, "ok"))

EndRead(r) ==
    /\ run[r].read # NoWork
    /\ run' = [CheckedBy(r, run[r].read) EXCEPT ![r].read = NoWork]
    /\ UNCHANGED file
    /\ Did("EndRead", r, None, IF HandsOut(r) THEN "ok" ELSE "expired")

\* A run picks up the newest notice in the change log. Those before it are lost.
Notify(r) ==
    /\ Up(r) /\ run[r].inbox = NoNotice /\ Mine(r).version > run[r].seen
    /\ Admit("Notify", r, None,
             /\ run' = [run EXCEPT ![r].inbox = [gen |-> run[r].gen, version |-> Mine(r).version, rows |-> Mine(r).rows]]
             /\ UNCHANGED file
             /\ Did("Notify", r, None, "ok"))

Deliver(r) ==
    LET notice == run[r].inbox IN
    /\ notice # NoNotice
    /\ run' = IF Routes(notice, r)
              THEN [run EXCEPT ![r].inbox = NoNotice, ![r].seen = notice.version, ![r].shows = notice.rows]
              ELSE [run EXCEPT ![r].inbox = NoNotice]
    /\ UNCHANGED file
    /\ Did("Deliver", r, None, IF Routes(notice, r) THEN "ok" ELSE "ignored")

-----------------------------------------------------------------------------
(* Actions by name, so that a model can pick some and a trace can name one. *)

WorldActions == {"Tick", "Rewind", "Change", "Reclaim"}
KeyActions == {"Commit", "Stage", "Demand", "Fetch"}
RunActions == {"Open", "Reopen", "Rotate", "Renew", "Release", "Crash", "Lead", "Resign",
               "Distrust", "BeginReset", "Swap", "Settle", "Recover", "Approach", "Adopt",
               "Ask", "Pull", "BeginRead", "EndRead", "Notify", "Deliver"}
AllActions == WorldActions \cup KeyActions \cup RunActions

Calls(actions) == ((actions \cap WorldActions) \X {None} \X {None})
             \cup ((actions \cap RunActions) \X Runs \X {None})
             \cup ((actions \cap KeyActions) \X Runs \X Keys)

Do(a, r, k) ==
    CASE a = "Tick" -> Tick /\ UNCHANGED server
      [] a = "Rewind" -> Rewind /\ UNCHANGED server
      [] a = "Change" -> Change /\ UNCHANGED slack
      [] OTHER -> /\ UNCHANGED <<slack, server>>
                  /\ CASE a = "Open" -> Open(r)             [] a = "Rotate" -> Rotate(r)
                       [] a = "Renew" -> Renew(r)           [] a = "Release" -> Release(r)
                       [] a = "Crash" -> Crash(r)           [] a = "Reclaim" -> Reclaim
                       [] a = "Reopen" -> Reopen(r)         [] a = "Resign" -> Resign(r)
                       [] a = "Lead" -> Lead(r)             [] a = "Commit" -> Commit(r, k)
                       [] a = "Distrust" -> Distrust(r)     [] a = "BeginReset" -> BeginReset(r)
                       [] a = "Stage" -> Stage(r, k)        [] a = "Swap" -> Swap(r)
                       [] a = "Demand" -> Demand(r, k)      [] a = "Fetch" -> Fetch(r, k)
                       [] a = "Settle" -> Settle(r)         [] a = "Recover" -> Recover(r)
                       [] a = "Approach" -> Approach(r)     [] a = "Adopt" -> Adopt(r)
                       [] a = "Ask" -> Ask(r)               [] a = "Pull" -> Pull(r)
                       [] a = "BeginRead" -> BeginRead(r)   [] a = "EndRead" -> EndRead(r)
                       [] a = "Notify" -> Notify(r)         [] a = "Deliver" -> Deliver(r)

Take(actions) == \E c \in Calls(actions) : Do(c[1], c[2], c[3])

Spec == Init /\ [][Take(AllActions)]_vars
=============================================================================
