package journal

// Kind says what a record holds.
type Kind uint64

// The kinds. Their numbers are stored: a new kind takes the next one, and none is used twice.
const (
	KindSet         Kind = 0
	KindUseSet      Kind = 1
	KindActions     Kind = 2
	KindRule        Kind = 3
	KindRemoveRule  Kind = 4
	KindResetRule   Kind = 5
	KindCountRule   Kind = 6
	KindGroup       Kind = 7
	KindRemoveGroup Kind = 8
	KindMeter       Kind = 9
	KindRemoveMeter Kind = 10
	KindCountTable  Kind = 11
	KindCount       Kind = 12
	KindRecorded    Kind = 13
	KindSection     Kind = 14
	KindPort        Kind = 15
	KindNoBridge    Kind = 16
	KindMirror      Kind = 17
	KindLinks       Kind = 18
	KindStateID     Kind = 19
	kindHold        Kind = 20
	kindUnhold      Kind = 21
	kindRelease     Kind = 22
	KindResident    Kind = 26
	KindClass       Kind = 27
	KindSlot        Kind = 28
	KindAccounts    Kind = 29
	kindLayout      Kind = 30
)
