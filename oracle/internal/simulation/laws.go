package simulation

// The laws that a simulation can find broken. docs/internals/simulation.md states them.
const (
	OneState       = "OneState"
	AtomicRebase   = "AtomicRebase"
	NeverOlder     = "NeverOlder"
	WholeWindow    = "WholeWindow"
	LiveResult     = "LiveResult"
	HonestPass     = "HonestPass"
	HonestWait     = "HonestWait"
	NoFalseConfirm = "NoFalseConfirm"
	OutboxSurvives = "OutboxSurvives"
	AppliedOnce    = "AppliedOnce"
	SubsetsApart   = "SubsetsApart"
	Prompt         = "Prompt"
	HonestStatus   = "HonestStatus"
	Converges      = "Converges"
	NoIdleFailure  = "NoIdleFailure"
	CleanRestart   = "CleanRestart"
	SoundFile      = "SoundFile"
)

// The situations that a simulation reports having reached.
const (
	Watched         = "live result"
	PendingShown    = "pending mutation shown"
	Rebase          = "rebase"
	Refusal         = "refusal"
	ReturnedWait    = "wait returned"
	FailedStatement = "failed statement"
	LostReply       = "lost reply"
	ExpiredClaim    = "expired claim"
	Staging         = "staging"
	Spill           = "spill"
	Eviction        = "eviction"
	BatchedPush     = "batched push"
)

// Situations lists them all.
func Situations() []string {
	return []string{Watched, PendingShown, Rebase, Refusal, ReturnedWait, FailedStatement, LostReply, ExpiredClaim, Staging, Spill, Eviction, BatchedPush}
}
