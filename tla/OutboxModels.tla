---------------------------- MODULE OutboxModels ----------------------------
(* A finite part of Outbox.tla for TLC, and its wrong decisions.           *)
EXTENDS OutboxLaws, TLC

\* A configuration overrides what it needs to.
Without == {}
MaxFiles == 1
MaxGenerations == 2
MaxMutations == 2
MaxForeign == 1

Actions == AllActions \ Without

Room(c) == CASE c[1] = "Copy" -> Len(files) < MaxFiles
             [] c[1] = "Create" -> Len(files[c[2]].gen) < MaxGenerations
             [] c[1] = "Enqueue" -> made < MaxMutations
             [] c[1] = "Other" -> Cardinality({i \in DOMAIN log[c[4]] : log[c[4]][i] = Foreign}) < MaxForeign
             [] OTHER -> TRUE

\* Each action is printed when it first changes something. ./check compares the lists.
ASSUME TLCSet(1, {}) /\ \A a \in Actions : PrintT(<<"listed", a>>)
Noted(a) == IF vars' = vars \/ a \in TLCGet(1) THEN TRUE ELSE TLCSet(1, TLCGet(1) \cup {a}) /\ PrintT(<<"taken", a>>)

Allowed == {c \in Calls : c[1] \in Actions /\ Room(c)}
Make(c) == Do(c[1], c[2], c[3], c[4])

OutboxSpec == Init /\ [][\E c \in Allowed : Make(c) /\ Noted(c[1])]_vars

Weight(a) == CASE a \in {"Restore", "Claim", "Commit"} -> 6
               [] a \in {"Enqueue", "Pull"} -> 3
               [] a \in {"Other", "Reclaim", "Send"} -> 2
               [] OTHER -> 1

Possible(c) ==
    LET G == files[c[2]].gen[c[3]] IN
    CASE c[1] \in {"Claim", "Reclaim"} -> G.stored
      [] c[1] = "Send" -> CanSend(files[c[2]], c[3], c[4])
      [] c[1] = "Pull" -> ~G.pull.out
      [] c[1] = "Commit" -> G.pull.out
      [] c[1] = "Other" -> Route = "call"
      [] c[1] = "Restore" -> CanRestore(c[4])
      [] OTHER -> TRUE

\* A set of one call, if any is possible. Left to itself, TLC would work out every call at each step.
Drawn(calls) ==
    {RandomElement(lots)[1] : lots \in {UNION {{c} \X (1..Weight(c[1])) : c \in {d \in calls : Possible(d)}}} \ {{}}}

\* For TLC's simulation.
RandomOutboxSpec == Init /\ [][\E c \in Drawn(Allowed) : Make(c) /\ Noted(c[1])]_vars

Symmetry == Permutations(Scopes)

SendableInAnyScope(F, g) == In(F, {"pending"})
RetirableOnceSeen(F, g, m) == TRUE
LostWithItsGeneration(F, g) == Overlay(F, g)
ClientOfTheFile(f) == 1
VouchesAlways(proves, m) == TRUE
CoveredByAnyPull(F, g, pull) == Awaiting(F, g, "fetch")
ConfirmedByTime(F, g) == [F EXCEPT !.gen[g].seen = Max({@} \cup (In(F, {"accepted"}) \cap Mine(F, g)))]
=============================================================================
