------------------------------ MODULE Liveness ------------------------------
(***************************************************************************)
(* What comes about once the world leaves the runs alone. Only upsets are  *)
(* counted: no bound cuts a recovery short.                                *)
(***************************************************************************)
EXTENDS ClaimCache

CONSTANT MaxUpsets
VARIABLE upsets

Upsets == {"Tick", "Crash", "Rotate"}
Work == {"Open", "Demand", "Lead", "Fetch", "Settle", "Recover", "Reclaim"}

Next == \/ upsets < MaxUpsets /\ Take(Upsets) /\ upsets' = upsets + 1
        \/ Take(Work) /\ UNCHANGED upsets

Redeclare(r) == \E k \in run[r].wants : Demand(r, k)
Load(r) == Settle(r) \/ \E k \in Keys : Fetch(r, k)

\* Nobody has to open or to want anything new.
Fairness == /\ WF_vars(Reclaim)
            /\ \A r \in Runs : /\ WF_vars(Recover(r) \/ Redeclare(r) \/ Lead(r))
                               /\ WF_vars(Load(r))

FairSpec == Init /\ upsets = 0 /\ [][Next]_<<vars, upsets>> /\ Fairness

Expired(r) == Up(r) /\ ~Live(claim[r].own)
Served(r) == /\ Live(claim[r].own)
             /\ Up(r)
             /\ run[r].wants \subseteq claim[r].own.demands \cap Mine(r).settled \cap Mine(r).rows
DemandsRecover == \A r \in Runs : Expired(r) ~> Served(r) \/ ~Up(r)

Garbage == {g \in DOMAIN gen : gen[g].stored /\ g # head /\ LiveOn(g) = {}}
GarbageGoes == <>[](Garbage = {})

\* These properties do not read step, and leaving it alone saves states.
Unrecorded(action, r, k, outcome) == UNCHANGED step

\* Wrong decisions, to show that each property can fail.
NeverRedeclares(r) == FALSE
ReclaimsOnlyEmpty(g) == g # head /\ LiveOn(g) = {} /\ gen[g].rows = {}
=============================================================================
