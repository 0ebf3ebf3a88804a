package zerowire

// These names are this module's own. Zero's programs pass them on like any other.
const (
	// Barrier is a mutation that only uses up its number, as one whose name is unknown does.
	// Its confirmation shows that the pokes have every earlier commit.
	Barrier = "claimcache.barrier"

	// CodeDetail is the member of a refusal's details that has its code.
	CodeDetail = "code"
	// TooManyQueries is the code of a query that is refused only because its group has so many.
	TooManyQueries = "claimcache.too_many_queries"
)
