---------------------------- MODULE OutboxTraces ----------------------------
(* As Traces.tla, for the outbox.                                          *)
EXTENDS OutboxLines, Recorded

VARIABLES trace, line,
          engine, spec \* the last line, as each of them has it

Replay ==
    IF line = Len(Recording[trace]) THEN UNCHANGED <<vars, trace, line, engine, spec>>
    ELSE LET next == Recording[trace][line + 1]
             call == <<next.action, next.file, next.gen, next.arg>>
         IN /\ call \in Calls
            /\ Do(next.action, next.file, next.gen, next.arg)
            /\ engine' = next
            /\ spec' = Line(call, files, files')
            /\ line' = line + 1
            /\ UNCHANGED trace

TraceSpec == /\ Init /\ trace \in DOMAIN Recording /\ line = 0 /\ engine = <<>> /\ spec = <<>>
             /\ [][Replay]_<<vars, trace, line, engine, spec>>

Agrees == engine = spec

ASSUME Actions = AllActions
=============================================================================
