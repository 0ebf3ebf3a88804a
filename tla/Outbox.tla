------------------------------- MODULE Outbox -------------------------------
(***************************************************************************)
(* Mutations, from the outbox to the server and back in synced rows, while *)
(* generations come and go and the file is copied. Of ClaimCache.tla it    *)
(* keeps only whether a generation is claimed: a release, an expiry and a  *)
(* crash all end that. Rows are the set of mutations that they reflect.    *)
(* OutboxLaws.tla says what must hold.                                     *)
(***************************************************************************)
EXTENDS Integers, Sequences, FiniteSets

CONSTANTS Scopes,
          Route \* "push": the server numbers mutations; "call": a receipt names each one's proof

VARIABLES files, \* the file and its copies, each with every mutation and generation that it has had
          log,   \* by scope: the server's transactions; the place of each is its ID
          made   \* how many mutations there have been, in all files

vars == <<files, log, made>>

Init == /\ files = <<[box |-> <<>>, gen |-> <<>>]>>
        /\ log = [s \in Scopes |-> <<>>]
        /\ made = 0

Max(ids) == CHOOSE m \in ids \cup {0} : \A other \in ids : other <= m
Min(ids) == CHOOSE m \in ids : \A other \in ids : m <= other
Range(seq) == {seq[i] : i \in DOMAIN seq}

-----------------------------------------------------------------------------
(* The server. A mutation's key is the same in every copy of the file.     *)

Foreign == [key |-> 0, client |-> 0, number |-> 0, ok |-> TRUE]
Rows(l) == {t.key : t \in {u \in Range(l) : u.ok}} \ {0}
Refusals(l) == {<<t.client, t.number>> : t \in {u \in Range(l) : ~u.ok}}
Applied(l, client) == Max({t.number : t \in {u \in Range(l) : u.client = client}})
Extends(l, before) == Len(before) <= Len(l) /\ SubSeq(l, 1, Len(before)) = before

\* It knows a push again by its number, and a call by its key.
Had(l, m) == IF Route = "push" THEN m.number <= Applied(l, m.client) ELSE \E t \in Range(l) : t.key = m.key
Transaction(l, m) == CHOOSE i \in DOMAIN l : l[i].key = m.key

-----------------------------------------------------------------------------
(* One file, F. The place of a mutation in its box is its ID there.        *)

NoPull == [out |-> FALSE, log |-> <<>>, waits |-> FALSE, covers |-> {}]

\* log is what the rows are of. For each transaction in it, proves is the last mutation that had
\* been attempted when it arrived.
NewGen(s) == [scope |-> s, stored |-> TRUE, claimed |-> TRUE, seen |-> 0, log |-> <<>>, proves |-> <<>>, pull |-> NoPull]

In(F, states) == {m \in DOMAIN F.box : F.box[m].state \in states}
Mine(F, g) == {m \in DOMAIN F.box : F.box[m].scope = F.gen[g].scope}
Live(F) == In(F, {"pending", "accepted", "seen"})
Unconfirmed(F) == In(F, {"pending", "accepted"})
Awaiting(F, g, proof) == {m \in Mine(F, g) \cap In(F, {"accepted", "seen"}) : F.box[m].proof = proof}
Viewers(F, g) == {v \in DOMAIN F.gen : F.gen[v].stored /\ F.gen[v].scope = F.gen[g].scope}
Claimed(F) == {g \in DOMAIN F.gen : F.gen[g].claimed}
Keys(F, ids) == {F.box[m].key : m \in ids}

Set(F, ids, field, value) == [F EXCEPT !.box = [m \in DOMAIN @ |-> IF m \in ids THEN [@[m] EXCEPT ![field] = value] ELSE @[m]]]

\* A generation shows its rows, and over them each live mutation that it has not seen.
Overlay(F, g) == {m \in Live(F) \cap Mine(F, g) : m > F.gen[g].seen}
Shows(F, g) == Rows(F.gen[g].log) \cup Keys(F, Overlay(F, g))

-----------------------------------------------------------------------------
(* The decisions. Each fault in OutboxModels.tla replaces one of them.     *)

\* Each opening of a file numbers its mutations as a client of its own.
ClientOf(f) == f
Sendable(F, g) == In(F, {"pending"}) \cap Mine(F, g)
Retirable(F, g, m) == \A v \in Viewers(F, g) \cap Claimed(F) : F.gen[v].seen >= m
LostWith(F, g) == {}
Vouches(proves, m) == proves >= m
Covered(F, g, pull) == pull.covers
Overdue(F, g) == F

-----------------------------------------------------------------------------
(* Proofs                                                                  *)

NoFindings == [matched |-> 0, fetched |-> {}, log |-> <<>>]

\* A transaction or a match also vouches for every earlier mutation. A number or a fetch does not.
InTurn(F, g, found, m) ==
    LET tx == F.box[m].transaction
    IN \/ m = found.matched
       \/ F.box[m].proof = "transaction" /\ tx \in DOMAIN F.gen[g].proves /\ Vouches(F.gen[g].proves[tx], m)
Alone(F, found, m) == m \in found.fetched \/ F.box[m].number <= Applied(found.log, F.box[m].client)

\* The last mutation that the rows are known to reflect.
Proven(F, g, found) ==
    LET proved(m) == InTurn(F, g, found, m) \/ Alone(F, found, m)
        blocking == {m \in Overlay(F, g) : ~proved(m) /\ (F.box[m].state = "pending" \/ F.box[m].proof = "number")}
        reached == {m \in Overlay(F, g) : \A b \in blocking : m < b}
        vouched == Max({m \in reached : InTurn(F, g, found, m)} \cup {F.gen[g].seen})
    IN Max({m \in reached : \A e \in reached : vouched < e /\ e <= m => proved(e)} \cup {vouched})

Retired(F, g) == Set(F, {m \in In(F, {"seen"}) \cap Mine(F, g) : Retirable(F, g, m)}, "state", "gone")

\* Another generation may never get the change that has matched here, so it takes a fetch instead.
Confirmed(F, g, found) ==
    LET through == Proven(F, g, found)
        ids == {m \in Unconfirmed(F) \cap Mine(F, g) : m <= through}
        unmatched == IF Viewers(F, g) = {g} THEN {} ELSE {m \in Awaiting(F, g, "match") : m <= through}
        proofs == Set(Set(F, unmatched, "proof", "fetch"), {m \in ids : ~F.box[m].attempted}, "proof", "number")
    IN IF through = F.gen[g].seen THEN F
       ELSE Retired([Set(proofs, ids, "state", "seen") EXCEPT !.gen[g].seen = through], g)

\* A receipt may name a transaction that some generations have already.
RECURSIVE ConfirmedWhereArrived(_, _, _)
ConfirmedWhereArrived(F, gens, m) ==
    IF gens = {} THEN F
    ELSE LET g == Min(gens)
         IN ConfirmedWhereArrived(IF InTurn(F, g, NoFindings, m) THEN Confirmed(F, g, NoFindings) ELSE F, gens \ {g}, m)

-----------------------------------------------------------------------------
(* Generations and files                                                   *)

Becomes(f, F) == files' = [files EXCEPT ![f] = F] /\ UNCHANGED <<log, made>>
Unclaimed(G) == [G EXCEPT !.claimed = FALSE, !.pull = NoPull]

\* An open, a rotation or an upgrade.
Create(f, s) == Becomes(f, [files[f] EXCEPT !.gen = Append(@, NewGen(s))])

Claim(f, g) == files[f].gen[g].stored /\ Becomes(f, [files[f] EXCEPT !.gen[g].claimed = TRUE])

Leave(f, g) == Becomes(f, [files[f] EXCEPT !.gen[g] = Unclaimed(@)])

Reclaim(f, g) ==
    LET F == files[f] IN
    /\ F.gen[g].stored
    /\ Becomes(f, [Set(F, LostWith(F, g), "state", "gone") EXCEPT
                      !.gen[g] = [Unclaimed(NewGen(@.scope)) EXCEPT !.stored = FALSE]])

Copy(f) ==
    /\ files' = Append(files, [files[f] EXCEPT !.gen = [g \in DOMAIN @ |-> Unclaimed(@[g])]])
    /\ UNCHANGED <<log, made>>

-----------------------------------------------------------------------------
(* Up to the server                                                        *)

Enqueue(f, g) ==
    LET F == files[f]
        number == Cardinality({m \in Mine(F, g) : F.box[m].client = ClientOf(f)}) + 1
    IN /\ made' = made + 1
       /\ files' = [files EXCEPT ![f].box = Append(@,
                       [scope |-> F.gen[g].scope, key |-> made', client |-> ClientOf(f), number |-> number,
                        state |-> "pending", attempted |-> FALSE, proof |-> "", transaction |-> 0])]
       /\ UNCHANGED log

Proofs == IF Route = "push" THEN {"number"} ELSE {"transaction", "match", "fetch"}
Fates == {"dropped", "unanswered", "refused"} \cup Proofs

CanSend(F, g, fate) ==
    /\ Sendable(F, g) # {}
    /\ fate = "refused" => ~Had(log[F.gen[g].scope], F.box[Min(Sendable(F, g))])

\* The oldest pending mutation is sent. The request or its answer may be lost. The answer to a push
\* proves nothing and leaves a refusal to the next pull.
Send(f, g, fate) ==
    CanSend(files[f], g, fate) /\
    LET id == Min(Sendable(files[f], g))
        m == files[f].box[id]
        s == files[f].gen[g].scope
        l == IF fate = "dropped" \/ Had(log[s], m) THEN log[s]
             ELSE Append(log[s], [key |-> m.key, client |-> m.client, number |-> m.number, ok |-> fate # "refused"])
        F == [files[f] EXCEPT !.box[id].attempted = TRUE, !.box[id].proof = IF Route = "push" THEN "number" ELSE ""]
        Accepted(proof) == [F EXCEPT !.box[id].state = "accepted", !.box[id].proof = proof]
    IN /\ log' = [log EXCEPT ![s] = l]
       /\ files' = [files EXCEPT ![f] =
              IF fate \in {"dropped", "unanswered"} THEN F
              ELSE IF Route = "push" THEN Accepted("number")
              ELSE IF m.key \notin Rows(l) THEN [F EXCEPT !.box[id].state = "refused"]
              ELSE IF fate # "transaction" THEN Accepted(fate)
              ELSE ConfirmedWhereArrived([Accepted(fate) EXCEPT !.box[id].transaction = Transaction(l, m)], Viewers(F, g), id)]
       /\ UNCHANGED made

\* Every wait for a proof has gone on too long. A push is made again, and a fetch replaces a match.
Chase(f, g) ==
    LET F == Overdue(files[f], g)
        pushed == Awaiting(F, g, "number") \cap Unconfirmed(F)
    IN Becomes(f, Retired(Set(Set(F, Awaiting(F, g, "match"), "proof", "fetch"), pushed, "state", "pending"), g))

-----------------------------------------------------------------------------
(* Down from the server                                                    *)

Serves(s, l) == log' = [log EXCEPT ![s] = l] /\ UNCHANGED <<files, made>>

\* Someone else commits.
Other(s) == Route = "call" /\ Serves(s, Append(log[s], Foreign))

\* A later restore could lose a mutation that the server had processed, which no client can prevent.
CanRestore(s) ==
    /\ log[s] # <<>>
    /\ \A F \in Range(files) : /\ \A m \in Range(F.box) : ~m.attempted
                               /\ \A G \in Range(F.gen) : ~G.pull.out

\* The server is restored, and uses its transaction IDs again.
Restore(s) == CanRestore(s) /\ Serves(s, <<>>)

\* A pull that does not wait is a fetch. It has whatever had been accepted when it began.
Pull(f, g, kind) ==
    LET F == files[f] IN
    /\ ~F.gen[g].pull.out
    /\ Becomes(f, [F EXCEPT !.gen[g].pull = [out |-> TRUE, log |-> log[F.gen[g].scope], waits |-> kind = "waiting",
                                             covers |-> IF kind = "fetching" THEN Awaiting(F, g, "fetch") ELSE {}]])

\* The rows and what they prove commit together. A fetch brings a horizon, and a log that does not
\* extend the last is a reset: with either, all its transactions arrive anew.
Commit(f, g) ==
    LET G == files[f].gen[g]
        pull == G.pull
        old == IF Extends(pull.log, G.log) THEN Len(G.log) ELSE 0
        told == IF Route = "push" THEN pull.log ELSE <<>>
        refused == {m \in Unconfirmed(files[f]) \cap Mine(files[f], g) :
                       <<files[f].box[m].client, files[f].box[m].number>> \in Refusals(told)}
        attempted == Max({m \in Mine(files[f], g) : files[f].box[m].attempted})
        proves == IF Route = "push" THEN <<>>
                  ELSE [i \in DOMAIN pull.log |-> IF i <= old /\ pull.waits THEN G.proves[i] ELSE attempted]
        F == [Set(files[f], refused, "state", "refused") EXCEPT
                 !.gen[g] = [G EXCEPT !.log = pull.log, !.proves = proves, !.pull = NoPull]]
        matched == Max({m \in Awaiting(F, g, "match") : F.box[m].key \in Rows(pull.log) \ Rows(G.log)})
    IN /\ pull.out
       /\ Becomes(f, Confirmed(F, g, [matched |-> matched, fetched |-> Covered(F, g, pull), log |-> told]))

-----------------------------------------------------------------------------
(* Actions by name, so that a model can pick some and a trace can name one. *)

\* A call is an action, a file, a generation and an argument.
Calls ==
    ({"Other", "Restore"} \X {0} \X {0} \X Scopes) \cup
    UNION {LET held == Claimed(files[f]) IN
           {<<"Copy", f, 0, "">>}
           \cup ({"Create"} \X {f} \X {0} \X Scopes)
           \cup ({"Claim", "Reclaim"} \X {f} \X (DOMAIN files[f].gen \ held) \X {""})
           \cup ({"Leave", "Enqueue", "Chase", "Commit"} \X {f} \X held \X {""})
           \cup ({"Send"} \X {f} \X held \X Fates)
           \cup ({"Pull"} \X {f} \X held \X {"waiting", "fetching"}) : f \in DOMAIN files}

AllActions == {"Other", "Restore", "Copy", "Create", "Claim", "Reclaim", "Leave", "Enqueue", "Chase", "Commit", "Send", "Pull"}

Do(a, f, g, x) ==
    CASE a = "Other" -> Other(x)        [] a = "Restore" -> Restore(x)
      [] a = "Copy" -> Copy(f)          [] a = "Create" -> Create(f, x)
      [] a = "Claim" -> Claim(f, g)     [] a = "Reclaim" -> Reclaim(f, g)
      [] a = "Leave" -> Leave(f, g)     [] a = "Enqueue" -> Enqueue(f, g)
      [] a = "Chase" -> Chase(f, g)     [] a = "Commit" -> Commit(f, g)
      [] a = "Send" -> Send(f, g, x)    [] a = "Pull" -> Pull(f, g, x)
=============================================================================
