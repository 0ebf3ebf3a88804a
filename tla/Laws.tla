-------------------------------- MODULE Laws --------------------------------
(***************************************************************************)
(* The laws, as invariants of states and of steps. None mentions a         *)
(* decision that a fault can replace.                                      *)
(***************************************************************************)
EXTENDS ClaimCache

Done(actions) == step'.action \in actions /\ step'.outcome = "ok"
Actor == step'.run
Own == claim[Actor].own
Alive == Own.gen # None /\ Own.left > 0 /\ ~run[Actor].dead

Writes == {"Commit", "Distrust", "BeginReset"}
Landings == {"Stage", "Swap", "Settle"}

Moves == {"Open", "Reopen", "Rotate", "Recover", "Adopt"}

Data(g) == <<g.stored, g.rows, g.settled, g.evidence, g.version, g.term>>
Holdings(r) == {run[r].read, run[r].fetch, run[r].reset}

\* From the instant of its expiry, or once its run has been told of that, a claim leaves no mark,
\* whatever its calls return: not in the file's data, nor in its own row, nor in its run's hands.
HalfOpen ==
    [][Actor # None /\ Up(Actor) /\ ~Alive /\ step'.action \notin Moves =>
         /\ \A g \in DOMAIN gen : Data(gen'[g]) = Data(gen[g]) /\ gen'[g].lease <= Max(gen[g].lease, 0)
         /\ claim'[Actor].own \in {Own, NoClaim}
         /\ {run'[Actor].read, run'[Actor].fetch, run'[Actor].reset} \subseteq Holdings(Actor) \cup {NoWork}
         /\ run'[Actor].inbox \in {run[Actor].inbox, NoNotice}]_vars

\* What a reader is handed is a state that the run's generation has had under its present claim,
\* and the file still keeps that generation for it.
NoLateRead ==
    [][Done({"EndRead"}) =>
         LET got == run[Actor].read
         IN /\ got.gen = Own.gen /\ got.version >= run[Actor].from
            /\ gen[got.gen].stored /\ Held(got.gen, {Actor})]_vars

\* Opening takes its claim and rotates an incompatible head in one transaction.
HeadAuthority ==
    [][head' # head => \/ head = None
                       \/ Done({"Rotate"}) /\ Alive /\ Own.gen = head
                       \/ Done({"Open", "Reopen", "Recover", "Approach"}) /\ gen[head].evidence = "incompatible"]_vars

FreshStorage ==
    [][/\ head' # head => head' = NewID
       /\ Done({"Rotate"}) => run'[Actor].gen = NewID
       /\ Len(gen') = NewID => /\ gen'[NewID].rows = {}
                               /\ gen'[NewID].version = 0
                               /\ gen'[NewID].evidence = "unknown"]_vars

WarmPeer ==
    [][Done({"Open", "Reopen", "Rotate", "Recover", "Approach", "Adopt"}) =>
         \A r \in Runs \ {Actor}, s \in Slots :
             LET c == claim[r][s]
             IN Live(c) => claim'[r][s] = c /\ Data(gen'[c.gen]) = Data(gen[c.gen])]_vars

\* A run that has no notice left to pick up shows the rows of its generation. A notice never takes
\* it back, and leaves it at least as far on as any that its own generation has sent it.
Current(r) == run[r].seen >= Mine(r).version => run[r].seen = Mine(r).version /\ run[r].shows = Mine(r).rows
RouteByID ==
    [][/\ (\A r \in Runs : Up(r) /\ Mine(r).stored => Current(r))'
       /\ step'.action = "Deliver" =>
             LET n == run[Actor].inbox
             IN run'[Actor].seen >= Max(run[Actor].seen, IF n.gen = run[Actor].gen THEN n.version ELSE 0)]_vars

NoLateFetch ==
    [][Done(Landings) =>
         LET work == IF step'.action = "Settle" THEN run[Actor].fetch ELSE run[Actor].reset
         IN ~work.outlived /\ work.gen = Own.gen /\ work.term = gen[Own.gen].term]_vars

OneWriter ==
    [][/\ Done(Writes) => run[Actor].term = gen[Own.gen].term /\ gen[Own.gen].leader = Actor
       /\ \A a, b \in Runs :
             a # b /\ run'[a].term > 0 => <<run'[a].gen, run'[a].term>> # <<run'[b].gen, run'[b].term>>]_vars

\* A new generation owes every demand a load, no settled demand is requested, and
\* moving back to the head loses no answer.
ReloadDemands ==
    [][/\ Done({"Fetch"}) => step'.key \notin Mine(Actor).settled
       /\ Done({"Adopt"}) => run[Actor].wants \cap Mine(Actor).settled \subseteq gen[run'[Actor].gen].settled
       /\ \A g \in DOMAIN gen' \ DOMAIN gen : gen'[g].settled = {}]_vars

SettledHasRows == [][\A g \in DOMAIN gen' : gen'[g].settled \subseteq gen'[g].rows]_vars

\* The head that a run moves to is no older than the generation that it leaves. If a run has led
\* that generation since this one asked, the head is no older than it was at the asking.
FreshMove ==
    [][Done({"Adopt"}) =>
         LET asking == run[Actor].move
         IN gen[run'[Actor].gen].asOf >= IF Mine(Actor).term = asking.term THEN Mine(Actor).asOf ELSE asking.asOf]_vars

HonestEvidence ==
    [][/\ Done({"Swap"}) => gen'[Own.gen].evidence = IF Mode = "eager" THEN "complete" ELSE "unknown"
       /\ \A g \in DOMAIN gen :
             gen[g].evidence # "complete" /\ gen'[g].evidence = "complete" => Done({"Swap"})]_vars

AtomicReset ==
    [][step'.action \in {"BeginReset", "Stage", "Swap"} =>
         gen'[run[Actor].gen].rows = IF Done({"Swap"}) THEN run[Actor].reset.rows ELSE Mine(Actor).rows]_vars

SafeReclaim ==
    /\ [][\A g \in DOMAIN gen : ~gen[g].stored => ~gen'[g].stored]_vars
    /\ [][\A g \in DOMAIN gen' : g = head' \/ Held(g, Runs)' => gen'[g].stored]_vars
=============================================================================
