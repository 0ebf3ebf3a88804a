------------------------------- MODULE Outbox -------------------------------
(***************************************************************************)
(* Mutations, from the outbox to the server and back in synced rows, while *)
(* generations come and go. Of ClaimCache.tla it keeps only whether a      *)
(* generation is claimed: a release, an expiry and a crash all end that.   *)
(* Rows are the set of mutations that they reflect. A pull says how far    *)
(* the server has got, and a reset is a pull like any other.               *)
(***************************************************************************)
EXTENDS Integers, Sequences, TLC

CONSTANTS Scopes, MaxGenerations, MaxMutations

VARIABLES box,     \* every mutation so far; its place is its ID
          gen,     \* every generation so far
          applied, \* by scope: the mutations that the server has applied
          synced   \* history: those that any generation's rows have reflected

vars == <<box, gen, applied, synced>>

Init == /\ box = <<>>
        /\ gen = <<>>
        /\ applied = [s \in Scopes |-> {}]
        /\ synced = {}

Max(ids) == CHOOSE m \in ids \cup {0} : \A other \in ids : other <= m
In(states) == {m \in DOMAIN box : box[m].state \in states}
Of(s) == {m \in DOMAIN box : box[m].scope = s}
Live == In({"pending", "accepted", "seen"})
Claimed == {g \in DOMAIN gen : gen[g].claimed}
Mark(ids, state) == [m \in DOMAIN box |-> IF m \in ids THEN [box[m] EXCEPT !.state = state] ELSE box[m]]

\* A generation shows its rows, and over them each live mutation that it has not seen.
Overlay(g) == {m \in Live \cap Of(gen[g].scope) : m > gen[g].seen}
Shows(g) == gen[g].rows \cup Overlay(g)

(* The decisions that a fault replaces. *)
Sendable(g) == In({"pending"}) \cap Of(gen[g].scope)
Retirable(m) == box[m].state = "seen" /\ \A g \in Claimed : gen[g].scope = box[m].scope => gen[g].seen >= m
LostWith(g) == {}

SendableInAnyScope(g) == In({"pending"})
RetirableOnceSeen(m) == box[m].state = "seen"
LostWithItsGeneration(g) == Overlay(g)

(* An open, a rotation or an upgrade. *)
Create(s) ==
    /\ Len(gen) < MaxGenerations
    /\ gen' = Append(gen, [scope |-> s, stored |-> TRUE, claimed |-> TRUE, rows |-> {}, seen |-> 0,
                           pulling |-> FALSE, answer |-> {}])
    /\ UNCHANGED <<box, applied, synced>>

Claim(g) ==
    /\ gen[g].stored /\ ~gen[g].claimed
    /\ gen' = [gen EXCEPT ![g].claimed = TRUE]
    /\ UNCHANGED <<box, applied, synced>>

Leave(g) ==
    /\ gen' = [gen EXCEPT ![g].claimed = FALSE, ![g].pulling = FALSE, ![g].answer = {}]
    /\ UNCHANGED <<box, applied, synced>>

Reclaim(g) ==
    /\ gen[g].stored /\ ~gen[g].claimed
    /\ gen' = [gen EXCEPT ![g].stored = FALSE, ![g].rows = {}, ![g].seen = 0]
    /\ box' = Mark(LostWith(g), "gone")
    /\ UNCHANGED <<applied, synced>>

Enqueue(g) ==
    /\ Len(box) < MaxMutations
    /\ box' = Append(box, [scope |-> gen[g].scope, state |-> "pending"])
    /\ UNCHANGED <<gen, applied, synced>>

(* The oldest pending mutation reaches the server. The reply may be lost. *)
Send(g) ==
    \E m \in Sendable(g) :
        /\ \A other \in Sendable(g) : m <= other
        /\ \/ /\ applied' = [applied EXCEPT ![gen[g].scope] = @ \cup {m}]
              /\ box' \in {box, Mark({m}, "accepted")}
           \/ /\ m \notin applied[gen[g].scope]
              /\ box' = Mark({m}, "refused")
              /\ UNCHANGED applied
        /\ UNCHANGED <<gen, synced>>

BeginPull(g) ==
    /\ ~gen[g].pulling
    /\ gen' = [gen EXCEPT ![g].pulling = TRUE, ![g].answer = applied[gen[g].scope]]
    /\ UNCHANGED <<box, applied, synced>>

(* The rows and what they confirm commit together. *)
Commit(g) ==
    LET answer == gen[g].answer
    IN /\ gen[g].pulling
       /\ gen' = [gen EXCEPT ![g].rows = answer, ![g].seen = Max(answer), ![g].pulling = FALSE, ![g].answer = {}]
       /\ box' = Mark(answer \cap Live, "seen")
       /\ synced' = synced \cup answer
       /\ UNCHANGED applied

Retire(m) ==
    /\ Retirable(m)
    /\ box' = Mark({m}, "gone")
    /\ UNCHANGED <<gen, applied, synced>>

Next == \/ \E s \in Scopes : Create(s)
        \/ \E g \in DOMAIN gen : Claim(g) \/ Reclaim(g)
        \/ \E g \in Claimed : Leave(g) \/ Enqueue(g) \/ Send(g) \/ BeginPull(g) \/ Commit(g)
        \/ \E m \in DOMAIN box : Retire(m)

OutboxSpec == Init /\ [][Next]_vars

Symmetry == Permutations(Scopes)

(* A mutation leaves only once synced rows have had it, and goes out only under its own *)
(* scope. A claimed generation never shows it twice, nor stops unless it is refused.    *)
OutboxSurvives ==
    [][/\ (In({"gone"}) \subseteq synced)'
       /\ (\A s \in Scopes : applied[s] \subseteq Of(s))'
       /\ (\A g \in Claimed : gen[g].rows \cap Overlay(g) = {})'
       /\ \A g \in Claimed \cap Claimed' : Shows(g) \subseteq (Shows(g) \cup In({"refused"}))']_vars
=============================================================================
