---------------------------- MODULE OutboxLines -----------------------------
(***************************************************************************)
(* As Lines.tla, for the outbox. A line is one step, with all that it      *)
(* changed in the files. oracle/spec makes the same lines from the engine. *)
(***************************************************************************)
EXTENDS OutboxLaws

\* The file has no row for a mutation that has gone.
Mutations(fs) ==
    UNION {{LET m == fs[f].box[id]
            IN IF m.state = "gone" THEN [file |-> f, id |-> id, state |-> "gone", key |-> 0, client |-> 0, number |-> 0, proof |-> ""]
               ELSE [file |-> f, id |-> id, state |-> m.state, key |-> m.key, client |-> m.client, number |-> m.number, proof |-> m.proof]
            : id \in DOMAIN fs[f].box} : f \in DOMAIN fs}

\* Only a claim can read what a generation shows.
Gens(fs) ==
    UNION {{LET G == fs[f].gen[g]
            IN [file |-> f, id |-> g, stored |-> G.stored, claimed |-> G.claimed, seen |-> G.seen, rows |-> Rows(G.log),
                shows |-> IF G.claimed THEN Shows(fs[f], g) ELSE {}]
            : g \in DOMAIN fs[f].gen} : f \in DOMAIN fs}

Line(call, before, after) ==
    [action |-> call[1], file |-> call[2], gen |-> call[3], arg |-> call[4],
     mutations |-> Mutations(after) \ Mutations(before), gens |-> Gens(after) \ Gens(before)]
=============================================================================
