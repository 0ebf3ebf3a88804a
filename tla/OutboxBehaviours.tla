-------------------------- MODULE OutboxBehaviours --------------------------
(* As Behaviours.tla, for the outbox.                                      *)
EXTENDS OutboxModels, OutboxLines

CONSTANT Length
VARIABLE history

Newest(F, g) == \A later \in DOMAIN F.gen : later > g => F.gen[later].scope # F.gen[g].scope
Garbage(F) == {g \in DOMAIN F.gen : F.gen[g].stored /\ ~F.gen[g].claimed /\ ~Newest(F, g)}

\* The engine claims only a head, and reclaims all that it can at once.
Playable(c) == CASE c[1] = "Claim" -> Newest(files[c[2]], c[3])
                 [] c[1] = "Reclaim" -> Garbage(files[c[2]]) = {c[3]}
                 [] OTHER -> TRUE

Walk == \E c \in Drawn({d \in Allowed : Playable(d)}) :
            Make(c) /\ history' = Append(history, [call |-> c, before |-> files, after |-> files'])

WalkSpec == Init /\ history = <<>> /\ [][Walk]_<<vars, history>>

\* What a step has done to each mutation of its file, and whether another generation looked on.
Situation(i) ==
    LET c == history[i].call
        F == history[i].before[c[2]]
        G == history[i].after[c[2]]
        changed == {m \in DOMAIN F.box : G.box[m] # F.box[m]}
    IN ToString(IF c[3] = 0 THEN <<c[1], history[i].before[1].box = <<>> >>
                ELSE <<c[1], c[4], Cardinality(Viewers(F, c[3])) > 1, F.gen[c[3]].seen = G.gen[c[3]].seen,
                       {<<F.box[m].state, F.box[m].proof, G.box[m].state, G.box[m].proof, F.box[m].client = c[2]>> : m \in changed}>>)

ASSUME TLCSet(2, {})

Emit ==
    Len(history) = Length =>
        LET new == {i \in 1..Length : Situation(i) \notin TLCGet(2)}
        IN new # {} => /\ \A i \in 1..Max(new) : PrintT(ToString(Line(history[i].call, history[i].before, history[i].after)))
                       /\ PrintT("end")
                       /\ TLCSet(2, TLCGet(2) \cup {Situation(i) : i \in new})
=============================================================================
