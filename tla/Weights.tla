------------------------------- MODULE Weights -------------------------------
(* How often a random walk picks each action. An even one would seldom get *)
(* past ending claims and taking new ones.                                 *)

Weight(a) == CASE a \in {"Release", "Crash", "Rotate", "Distrust", "Renew", "Resign", "Change"} -> 1
               [] a \in {"Tick", "Rewind", "Lead", "Open", "Approach", "Fetch"} -> 6
               [] a \in {"Ask", "Pull", "Adopt"} -> 12
               [] a = "Settle" -> 4
               [] OTHER -> 2
=============================================================================
