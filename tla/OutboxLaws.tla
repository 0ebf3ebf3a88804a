----------------------------- MODULE OutboxLaws -----------------------------
(* The outbox's laws, over what the server and the rows end up with. None  *)
(* mentions a proof, or a decision that a fault can replace.               *)
EXTENDS Outbox

Holds(F, g) == Rows(F.gen[g].log)

\* When a generation counts a mutation as confirmed, its rows have that very mutation. So has the
\* server, when the outbox does.
NoFalseConfirm ==
    [][\A f \in DOMAIN files :
         LET F == files[f]
             G == files'[f]
         IN /\ \A g \in DOMAIN F.gen : \A m \in Overlay(F, g) :
                  G.gen[g].seen >= m /\ G.box[m].state # "refused" => F.box[m].key \in Holds(G, g)
            /\ \A m \in In(G, {"seen"}) : G.box[m].key \in Rows(log'[G.box[m].scope])]_vars

\* A mutation leaves only once the server has it, and takes effect once, under its own scope. A
\* claimed generation goes on showing it unless it is refused. It never shows a pushed one twice.
OutboxSurvives ==
    [][\A f \in DOMAIN files :
         LET F == files[f]
             G == files'[f]
         IN /\ \A m \in In(G, {"gone"}) : G.box[m].key \in Rows(log'[G.box[m].scope])
            /\ \A m \in Range(G.box), s \in Scopes :
                  Cardinality({i \in DOMAIN log'[s] : log'[s][i].key = m.key}) <= IF s = m.scope THEN 1 ELSE 0
            /\ \A g \in Claimed(F) \cap Claimed(G) : Shows(F, g) \subseteq Shows(G, g) \cup Keys(G, In(G, {"refused"}))
            /\ Route = "push" => \A g \in Claimed(G) : Holds(G, g) \cap Keys(G, Overlay(G, g)) = {}]_vars
=============================================================================
