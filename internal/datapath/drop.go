package datapath

// DropReason says why a packet was dropped.
type DropReason uint8

// The reasons for a drop. Each has a row in dropReasons.
const (
	DropByRule DropReason = iota
	DropTooDeep
	DropTooManyActions
	DropFragment
	DropPacketType
	DropMeter
	DropRunt
	DropIngressPolicer
	DropMissQueueFull
	DropUpcallQueueFull
	DropRecirculationLimit
	DropNoBuffer
	DropNoHeadroom
	DropBadTunnelHeader
	DropNoTunnelPort
	DropNoRoute
	DropNoNeighbor
	DropCongestion
	DropConntrackFull
	DropConntrackClash
	DropReassembly
	DropNoPort
	DropOverMTU
	DropEgressPolicer
	DropEgressQueue
	DropTxQueueFull
	DropBadOffload
	DropNoTxBuffer
	DropTableMiss
	NumDropReasons
)

var dropReasons = [NumDropReasons]struct {
	name, meaning string
	egress        bool
}{
	DropByRule:             {name: "rule", meaning: "the flow tables sent it nowhere"},
	DropTableMiss:          {name: "table_miss", meaning: "no flow of its last table matches it"},
	DropTooDeep:            {name: "too_deep", meaning: "resubmits, groups or patch ports nested past their limit"},
	DropTooManyActions:     {name: "too_many_actions", meaning: "its translation grew past a limit"},
	DropFragment:           {name: "fragment", meaning: "it is an IP fragment, on a bridge that drops those"},
	DropPacketType:         {name: "packet_type", meaning: "an action does not suit the headers that encap and decap left it"},
	DropMeter:              {name: "meter", meaning: "it exceeded a meter's drop band"},
	DropRunt:               {name: "runt", meaning: "it is shorter than an Ethernet header"},
	DropIngressPolicer:     {name: "ingress_policer", meaning: "it exceeded the port's ingress rate"},
	DropMissQueueFull:      {name: "miss_queue_full", meaning: "too many packets were waiting for the slow path"},
	DropUpcallQueueFull:    {name: "upcall_queue_full", meaning: "too many packets were on their way to the control process"},
	DropRecirculationLimit: {name: "recirculation_limit", meaning: "it was looked up too many times"},
	DropNoBuffer:           {name: "no_buffer", meaning: "no buffer was free for a copy, or for a piece of a large segment"},
	DropNoHeadroom:         {name: "no_headroom", meaning: "its buffer had no room for another header"},
	DropBadTunnelHeader:    {name: "bad_tunnel_header", meaning: "its tunnel header or outer checksum is wrong"},
	DropNoTunnelPort:       {name: "no_tunnel_port", meaning: "no tunnel port accepts it"},
	DropNoRoute:            {name: "no_route", meaning: "there is no route to the tunnel's far end"},
	DropNoNeighbor:         {name: "no_neighbor", meaning: "the tunnel's next hop did not answer"},
	DropCongestion:         {name: "congestion", meaning: "its tunnel header signals congestion, which it cannot carry"},
	DropConntrackFull:      {name: "conntrack_full", meaning: "the connection table or its zone is full"},
	DropConntrackClash:     {name: "conntrack_clash", meaning: "the replies to its connection would belong to another, translated, one"},
	DropReassembly:         {name: "reassembly", meaning: "its datagram could not be reassembled"},
	DropNoPort:             {name: "no_port", meaning: "its output port is gone or down", egress: true},
	DropOverMTU:            {name: "over_mtu", meaning: "it is longer than the output port's MTU", egress: true},
	DropEgressPolicer:      {name: "egress_policer", meaning: "it exceeded the port's egress rate", egress: true},
	DropEgressQueue:        {name: "egress_queue", meaning: "its egress queue was over its rate, and full or too far behind", egress: true},
	DropTxQueueFull:        {name: "tx_queue_full", meaning: "the output port did not take it", egress: true},
	DropBadOffload:         {name: "bad_offload", meaning: "its checksum or segmentation request does not fit its headers", egress: true},
	DropNoTxBuffer:         {name: "no_tx_buffer", meaning: "no buffer was free to bring it to the output port, or to cut it", egress: true},
}

func (r DropReason) String() string { return dropReasons[r].name }

// Meaning explains the reason to an operator.
func (r DropReason) Meaning() string { return dropReasons[r].meaning }

// Egress reports whether the drop is counted on the output port. Any other is
// counted on the port where the packet came in.
func (r DropReason) Egress() bool { return dropReasons[r].egress }
