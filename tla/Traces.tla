------------------------------- MODULE Traces -------------------------------
(***************************************************************************)
(* Checks that recorded runs of the engine are behaviours of the spec. A   *)
(* step that the spec forbids is a deadlock, and one whose effects differ  *)
(* breaks Agrees. oracle/spec writes the module Recorded.                  *)
(***************************************************************************)
EXTENDS Lines, Recorded

VARIABLES trace, line,
          engine, spec \* the last line, as each of them has it

Replay ==
    IF line = Len(Recording[trace]) THEN UNCHANGED <<vars, trace, line, engine, spec>>
    ELSE LET next == Recording[trace][line + 1] IN
         /\ Do(next.action, next.run, next.key)
         /\ engine' = next
         /\ spec' = Line(State, State')
         /\ line' = line + 1
         /\ UNCHANGED trace

TraceSpec == /\ Init /\ trace \in DOMAIN Recording /\ line = 0 /\ engine = <<>> /\ spec = <<>>
             /\ [][Replay]_<<vars, trace, line, engine, spec>>

Agrees == engine = spec

ASSUME Actions = AllActions
=============================================================================
