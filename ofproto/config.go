package ofproto

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bridge"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/commands"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/session"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/slowpath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/trace"
)

// BridgeConfig holds the members of a bridge.Config and of a session.Config.
type BridgeConfig struct {
	DatapathID  uint64
	Tables      map[uint8]TableConfig
	Description Description
	Sampling    bridge.Sampling

	Protocols         []string
	Secure            bool
	NoDefaultFlow     bool
	Controllers       []ControllerConfig
	BundleIdleTimeout time.Duration
}

// What callers need of the packages below.
type (
	Description      = bridge.Description
	TableConfig      = bridge.TableConfig
	PortConfig       = bridge.PortConfig
	PortStatus       = bridge.PortStatus
	PortCounters     = bridge.PortCounters
	SwitchingConfig  = bridge.SwitchingConfig
	SwitchPortConfig = bridge.SwitchPortConfig
	Member           = bridge.Member
	TunnelStatus     = bridge.TunnelStatus
	ControllerConfig = session.ControllerConfig
	ControllerType   = session.ControllerType
	TransactionStats = slowpath.TransactionStats
)

// Likewise.
const (
	LocalPort     = bridge.LocalPort
	NoRoute       = bridge.NoRoute
	NotABridge    = bridge.NotABridge
	ForeignSource = bridge.ForeignSource
	Primary       = session.Primary
	Service       = session.Service
)

// Capabilities returns the column of that name for a Datapath row.
func Capabilities() map[string]string { return commands.Capabilities() }

// DescribeFrame writes a frame's headers in the syntax of a match.
func DescribeFrame(frame []byte) string { return trace.DescribeFrame(frame) }
