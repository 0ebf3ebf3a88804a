------------------------------- MODULE Bounded -------------------------------
(* A finite part of the spec, for TLC to search in full.                   *)
EXTENDS Laws, TLC

\* A configuration overrides what it needs to.
Actions == AllActions
MaxGenerations == 2
MaxTerm == 2
MaxVersion == 1
MaxSteps == 1000

BoundedSpec == Init /\ [][Take(Actions)]_vars

Bounds == /\ Len(gen) <= MaxGenerations
          /\ \A g \in DOMAIN gen : gen[g].term <= MaxTerm /\ gen[g].version <= MaxVersion
          /\ TLCGet("level") <= MaxSteps

\* TLC checks the laws on every step, even one into a state that it has seen,
\* so states that differ only in how they were reached can count as one.
View == <<head, gen, claim, run, slack>>
Symmetry == Permutations(Runs)

\* The probe prints each action when it first succeeds. ./check compares the lists.
ASSUME TLCSet(1, {}) /\ \A a \in Actions : PrintT(<<"listed", a>>)
Probe == step'.outcome = "ok" /\ step'.action \notin TLCGet(1) =>
             TLCSet(1, TLCGet(1) \cup {step'.action}) /\ PrintT(<<"taken", step'.action>>)
=============================================================================
