package datapath

import "github.com/dpdkswitchd/dpdkswitchd/internal/conntrack"

// Conntrack passes the packet through the connection tracker, which sets its
// conntrack metadata and may translate its addresses and ports. A fragment waits
// for the rest of its datagram, and then each fragment runs the actions that follow.
// The timeout policy is that of the zone.
type Conntrack struct{ conntrack.Request }

func (a Conntrack) compile(c *compiler) { emit(c, OpConntrack, a.Request) }
