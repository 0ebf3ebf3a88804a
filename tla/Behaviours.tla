----------------------------- MODULE Behaviours -----------------------------
(***************************************************************************)
(* Picks behaviours for the engine to replay. TLC walks the spec at random *)
(* and prints a walk up to its last step in a situation not met before.    *)
(***************************************************************************)
EXTENDS Lines, Weights, TLC

CONSTANT Length
VARIABLE history

Walk == \E c \in Calls(AllActions) : \E copy \in 1..Weight(c[1]) :
            Do(c[1], c[2], c[3]) /\ history' = Append(history, State')

WalkSpec == Init /\ history = <<State>> /\ [][Walk]_<<vars, history>>

Standing(c, handle) ==
    CASE c = NoClaim -> "swept"
      [] handle.dead /\ Live(c) -> "revived"
      [] ~Live(c) -> "expired"
      [] OTHER -> "live"

\* What a step depends on, beyond its action and outcome.
Detail(s, t) ==
    LET a == t.step.action
        me == s.run[t.step.run]
        own == Standing(s.claim[t.step.run].own, me)
        work == CASE a = "Settle" -> me.fetch [] a = "EndRead" -> me.read [] OTHER -> me.reset
    IN CASE a = "Reclaim" -> {<<t.gen[g].stored, s.gen[g].rows # {}>> : g \in {x \in DOMAIN s.gen : s.gen[x].stored} \ {s.head}}
         [] a = "Rewind" -> {Standing(t.claim[r].own, t.run[r]) : r \in {x \in Runs : ~Live(s.claim[x].own) /\ Live(t.claim[x].own)}}
         [] a \in {"Tick", "Open", "Reopen", "Approach"} -> t.head # s.head
         [] a \in {"Release", "Crash"} -> <<me.term > 0, s.claim[t.step.run].back # NoClaim>>
         [] a = "Rotate" -> <<own, me.gen = s.head, s.gen[me.gen].rows # {}>>
         [] a = "Recover" -> <<own, t.run[t.step.run].gen = t.head, t.head # s.head, s.gen[s.head].rows # {}>>
         [] a = "Adopt" -> me.wants # {}
         [] a = "Ask" -> <<s.gen[me.gen].leader = t.step.run, s.gen[s.claim[t.step.run].back.gen].asked > 0>>
         [] a = "Change" -> TRUE
         [] a = "Lead" -> <<own, s.gen[me.gen].leader = None, s.gen[me.gen].leader = t.step.run>>
         [] a = "Deliver" -> <<me.inbox.gen = me.gen, me.inbox.version > me.seen>>
         [] a \in {"Settle", "Stage", "Swap", "EndRead"} ->
                IF work.outlived THEN <<work.gen = me.gen, work.term = me.term>>
                ELSE <<own, work.term = me.term, work.ticket > 0, work.ticket < s.gen[me.gen].asked>>
         [] OTHER -> own

Situation(i) == ToString(<<history[i].step.action, history[i].step.outcome, Detail(history[i - 1], history[i])>>)

ASSUME TLCSet(1, {})

Emit ==
    Len(history) = Length =>
        LET new == {i \in 2..Length : Situation(i) \notin TLCGet(1)}
            last == CHOOSE i \in new : \A j \in new : j <= i
        IN new # {} => /\ \A i \in 2..last : PrintT(ToString(Line(history[i - 1], history[i])))
                       /\ PrintT("end")
                       /\ TLCSet(1, TLCGet(1) \cup {Situation(i) : i \in new})
=============================================================================
