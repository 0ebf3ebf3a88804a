-------------------------------- MODULE Lines --------------------------------
(***************************************************************************)
(* What the spec and the engine are compared by. A line is one step, with  *)
(* all that it changed of what can be seen in the file and on the handles. *)
(* oracle/spec makes the same lines from the engine.                       *)
(***************************************************************************)
EXTENDS Laws

State == [head |-> head, gen |-> gen, claim |-> claim, run |-> run, step |-> step]

AtLeastZero(n) == IF n > 0 THEN n ELSE 0

Gens(s) == {[id |-> g, stored |-> s.gen[g].stored, rows |-> s.gen[g].rows, settled |-> s.gen[g].settled,
             evidence |-> s.gen[g].evidence, version |-> s.gen[g].version, term |-> s.gen[g].term,
             leader |-> s.gen[g].leader, lease |-> AtLeastZero(s.gen[g].lease),
             asked |-> s.gen[g].asked, served |-> s.gen[g].served] : g \in DOMAIN s.gen}

Claims(s) == {[run |-> r, slot |-> slot, gen |-> s.claim[r][slot].gen,
               left |-> AtLeastZero(s.claim[r][slot].left),
               demands |-> s.claim[r][slot].demands] : r \in Runs, slot \in Slots}

Handles(s) == {[run |-> r, gen |-> s.run[r].gen, dead |-> s.run[r].dead, term |-> s.run[r].term,
                seen |-> s.run[r].seen, inbox |-> s.run[r].inbox.version,
                read |-> s.run[r].read.rows] : r \in Runs}

Line(before, after) ==
    [action |-> after.step.action, run |-> after.step.run, key |-> after.step.key,
     outcome |-> after.step.outcome, head |-> after.head,
     gens |-> Gens(after) \ Gens(before),
     claims |-> Claims(after) \ Claims(before),
     handles |-> Handles(after) \ Handles(before)]
=============================================================================
