------------------------------- MODULE Bounded -------------------------------
(* A finite part of the spec, for TLC to search in full.                   *)
EXTENDS Laws, Weights, TLC

\* A configuration overrides what it needs to.
Actions == AllActions
MaxGenerations == 2
MaxTerm == 2
MaxVersion == 1
MaxTicket == 1
MaxServer == 1
MaxSteps == 1000

\* A run needs more steps to reach these two than a search of every action can go.
EarlyActions == AllActions \ {"Pull", "Adopt"}

BoundedSpec == Init /\ [][Take(Actions)]_vars

\* For TLC's simulation, which needs no bounds.
RandomSpec == Init /\ [][\E c \in Calls(Actions) : \E copy \in 1..Weight(c[1]) : Do(c[1], c[2], c[3])]_vars

Bounds == /\ Len(gen) <= MaxGenerations
          /\ \A g \in DOMAIN gen : gen[g].term <= MaxTerm /\ gen[g].version <= MaxVersion /\ gen[g].asked <= MaxTicket
          /\ server <= MaxServer
          /\ TLCGet("level") <= MaxSteps

\* TLC checks the laws on every step, even one into a state that it has seen,
\* so states that differ only in how they were reached can count as one.
View == <<head, gen, claim, run, slack, server>>
Symmetry == Permutations(Runs)

\* The probe prints each action when it first succeeds. ./check compares the lists.
ASSUME TLCSet(1, {}) /\ \A a \in Actions : PrintT(<<"listed", a>>)
Probe == step'.outcome = "ok" /\ step'.action \notin TLCGet(1) =>
             TLCSet(1, TLCGet(1) \cup {step'.action}) /\ PrintT(<<"taken", step'.action>>)
=============================================================================
