package openflow

import "github.com/dpdkswitchd/dpdkswitchd/internal/flow"

// The codec's signatures, until it is written. Every negotiation fails.

type Codec struct {
	Version Version
	TLV     *flow.TLVMap
}

type (
	FlowWriter struct{}
	Syntax     struct{ TLV *flow.TLVMap }
)

func MessageLen([]byte) int                                   { return 0 }
func XID([]byte) uint32                                       { return 0 }
func Negotiate(Versions, []byte) (Version, error)             { return 0, ErrHelloIncompatible }
func DefaultAsync(Version) AsyncConfig                        { return AsyncConfig{} }
func TLVFields(*flow.Match, []Action) uint64                  { return 0 }
func (*Codec) Decode([]byte) (Message, error)                 { return nil, ErrBadType }
func (*Codec) Append([]byte, uint32, Message) []byte          { return nil }
func (*Codec) AppendReply(_, _ []byte, _ Message) []byte      { return nil }
func (*Codec) AppendError(_, _ []byte, _ error) []byte        { return nil }
func (*Codec) AppendInstructions([]byte, []Action) []byte     { return nil }
func (*Codec) FlowStatsReply(_, _ []byte) *FlowWriter         { return nil }
func (*Codec) FlowUpdates([]byte, uint32) *FlowWriter         { return nil }
func (*FlowWriter) AddFlow(*FlowStats)                        {}
func (*FlowWriter) AddUpdate(*FlowUpdate)                     {}
func (*FlowWriter) Take() []byte                              { return nil }
func (*FlowWriter) Finish() []byte                            { return nil }
func (*TLVTableMod) Apply(*flow.TLVMap) (*flow.TLVMap, error) { return nil, ErrBadType }
func (*SetAsync) Apply(*AsyncConfig)                          {}
func (r PacketInReason) For(Version) PacketInReason           { return r }
func (Syntax) ParseSubfield(string) (flow.Subfield, error)    { return flow.Subfield{}, ErrBadField }
func (Syntax) FormatMatch(*flow.Match) string                 { return "" }
func (Syntax) FormatActions([]Action) string                  { return "" }
