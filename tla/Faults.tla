------------------------------- MODULE Faults -------------------------------
(* Wrong decisions. Each file in faults/ puts one in place of the right one. *)
EXTENDS Bounded

AdmitsAtExpiry(c) == c.gen # None
HandsOutAlways(r) == TRUE
MovesHeadWhenExpired(c) == c.gen = head
ReusesRows(old) == [Empty EXCEPT !.rows = old.rows]
KeepsSettled(old) == [Empty EXCEPT !.settled = old.settled]
ClearsRows(old) == [old EXCEPT !.rows = {}]
RoutesByVersion(notice, r) == notice.version > run[r].seen
CurrentByTermAlone(work, g) == work.term = gen[g].term
HoldsAnyTerm(r) == TRUE
Certifies(evidence) == "complete"
ClearsFirst(rows) == {}
ReclaimsClaimed(g) == g # head
=============================================================================
