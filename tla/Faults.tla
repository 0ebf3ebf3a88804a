------------------------------- MODULE Faults -------------------------------
(* Wrong decisions. Each file in faults/ puts one in place of the right one. *)
EXTENDS Bounded

AdmitsAtExpiry(r) == claim[r].own.gen # None /\ claim[r].own.left >= 0 /\ ~run[r].dead
AdmitsRevived(r) == Live(claim[r].own)
HandsOutAlways(r) == TRUE
MovesHeadWhenExpired(r) == run[r].gen = head
ReusesRows(old) == [Empty EXCEPT !.rows = old.rows]
KeepsSettled(old) == [Empty EXCEPT !.settled = old.settled]
ClearsRows(old) == [old EXCEPT !.rows = {}]
RoutesByVersion(notice, r) == notice.version > run[r].seen
RoutesByIDAlone(notice, r) == notice.gen = run[r].gen
KeepsPosition(r, version) == Max(version, run[r].seen)
HandsOutIfLive(r) == Admits(r)
StoresWhileLeading(r, lands) == lands \/ Mine(r).leader = r
SwapKeepsSettled(settled, loaded) == settled \cup loaded
AnswersAll(work, g) == g.asked
NeverWaits(r) == TRUE
KeepsLeading(r) == gen
NeverOutlived(work) == FALSE
HoldsAnyTerm(r, term) == TRUE
Certifies(evidence) == "complete"
ClearsFirst(rows) == {}
KeepsExpired(c) == c
ReclaimsClaimed(g) == g # head
=============================================================================
