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

HalfOpen ==
    [][Done(Writes \cup Landings \cup {"Renew", "Lead", "Demand", "Fetch", "BeginRead", "Notify"})
         => Alive]_vars

NoLateRead ==
    [][Done({"EndRead"}) => Alive /\ ~run[Actor].read.outlived]_vars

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

Data(g) == <<g.stored, g.rows, g.settled, g.evidence, g.version, g.term>>

WarmPeer ==
    [][Done({"Open", "Reopen", "Rotate", "Recover", "Approach", "Adopt"}) =>
         \A r \in Runs \ {Actor}, s \in Slots :
             LET c == claim[r][s]
             IN Live(c) => claim'[r][s] = c /\ Data(gen'[c.gen]) = Data(gen[c.gen])]_vars

RouteByID ==
    [][step'.action = "Deliver" =>
         LET n == run[Actor].inbox
         IN step'.outcome = "ok" <=> n.gen = run[Actor].gen /\ n.version > run[Actor].seen]_vars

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
