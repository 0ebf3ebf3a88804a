------------------------------ MODULE Liveness ------------------------------
(***************************************************************************)
(* What comes about once the world leaves the runs alone. Only upsets are  *)
(* counted, so no bound cuts a recovery short.                             *)
(***************************************************************************)
EXTENDS ClaimCache

CONSTANT MaxUpsets
VARIABLE upsets

\* A run asks for things while it is on the head, and afterwards only asks again.
Wish(r, k) == (run[r].gen = head \/ k \in run[r].wants) /\ Do("Demand", r, k)

Next == \/ upsets < MaxUpsets /\ Take({"Tick", "Crash", "Rotate"}) /\ upsets' = upsets + 1
        \/ /\ \/ Take({"Open", "Lead", "Fetch", "Settle", "Recover", "Reclaim"})
              \/ \E r \in Runs, k \in Keys : Wish(r, k)
           /\ UNCHANGED upsets

Redeclare(r) == \E k \in run[r].wants : Demand(r, k)
Load(r) == Settle(r) \/ \E k \in Keys : Fetch(r, k)

\* Nobody has to open, or to want anything new.
Fairness == /\ WF_file(Reclaim)
            /\ \A r \in Runs : /\ WF_<<file, run>>(Recover(r) \/ Redeclare(r) \/ Lead(r))
                               /\ WF_<<file, run>>(Load(r))

FairSpec == Init /\ upsets = 0 /\ [][Next]_<<vars, upsets>> /\ Fairness

Served(r) == /\ Live(claim[r].own)
             /\ run[r].wants \subseteq claim[r].own.demands \cap Mine(r).settled \cap Mine(r).rows

\* Upsets come to an end, so this says that each expiry is followed by a recovery.
DemandsRecover == <>[](\A r \in Runs : Up(r) => Served(r))

GarbageGoes == <>[](\A g \in DOMAIN gen : gen[g].stored => g = head \/ Held(g, Runs))

\* These properties do not read step, and leaving it alone saves states.
Unrecorded(action, r, k, outcome) == UNCHANGED step

\* Wrong decisions, to show that each property can fail.
NeverRedeclares(r) == FALSE
ReclaimsOnlyEmpty(g) == g # head /\ ~Held(g, Runs) /\ gen[g].rows = {}
=============================================================================
