package packet

// GRELen is the length of a GRE header without its optional words.
const GRELen = 4

// The flags of GRE that announce its optional words, in the order of those.
const (
	GREHasChecksum = 0x8000
	GREHasKey      = 0x2000
	GREHasSequence = 0x1000
)

// The GRE protocols of ERSPAN's versions 1 and 2, which are also called types II and III.
const (
	EthERSPAN1 = 0x88be
	EthERSPAN2 = 0x22eb
)

// ERSPANSessionMask selects the session from the first word of an ERSPAN header.
const ERSPANSessionMask = 1<<10 - 1
