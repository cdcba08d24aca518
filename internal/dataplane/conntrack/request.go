package conntrack

// Request says what to do with the connection of a packet. It holds no pointers
// and no padding, so it lies in a compiled action as it is, and equal requests
// have equal bytes.
type Request struct {
	Zone   uint16
	Commit bool // create the connection if there is none
	Force  bool // with Commit, first end a connection that runs the other way
	Helper Helper
	_      [3]byte

	// The masked bits are stored in the connection.
	Mark, MarkMask   uint32
	Label, LabelMask [16]byte // as flow.Key.CTLabel holds it

	NAT NAT
}

// Helper names a protocol whose payload announces further connections.
type Helper uint8

// The helpers. Zero is none.
const (
	FTP Helper = iota + 1
	TFTP
)

// NAT says how to translate a connection. Its range matters only to the packet
// that commits the connection.
type NAT struct {
	Mode  NATMode
	Flags NATFlags
	// IPv6 says which family the addresses have. IPv4 uses their first four bytes.
	IPv6 bool
	_    byte
	// Zero ports mean any, with a preference for the packet's own.
	// A zero maximum equals the minimum.
	PortMin, PortMax uint16
	// Zero addresses keep the packet's own. A zero maximum equals the minimum.
	AddrMin, AddrMax [16]byte
}

// NATMode says which end of a connection is translated.
type NATMode uint8

// The modes.
const (
	NoNAT          NATMode = iota // leave the packet alone
	NATExisting                   // translate it as its connection was set up
	NATSource                     // likewise, and give a new connection a source from the range
	NATDestination                // or a destination
)

// NATFlags say how to choose from a range.
type NATFlags uint8

// The flags.
const (
	NATPersistent NATFlags = 1 << iota // a client gets one address, whatever its destination, across restarts
	NATHash                            // the port comes from a hash of the connection
	NATRandom                          // the port is drawn at random
)
