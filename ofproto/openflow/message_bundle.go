package openflow

// BundleControlType is a request about a bundle, or its reply, which is the next value.
type BundleControlType uint16

// The types.
const (
	BundleOpenRequest BundleControlType = iota
	BundleOpenReply
	BundleCloseRequest
	BundleCloseReply
	BundleCommitRequest
	BundleCommitReply
	BundleDiscardRequest
	BundleDiscardReply
)

// BundleFlags are the properties asked of a bundle.
type BundleFlags uint16

// The flags.
const (
	BundleAtomic BundleFlags = 1 << iota
	BundleOrdered
	bundleScheduled // of 1.5, and not implemented
)

// BundleControl opens, closes, commits or discards a bundle, or replies to that.
type BundleControl struct {
	ID    uint32
	Type  BundleControlType
	Flags BundleFlags
}

// BundleAdd adds a message to a bundle. Its header has been checked: it is a
// flow, group or port mod or a packet-out, with the right version and xid.
type BundleAdd struct {
	ID      uint32
	Flags   BundleFlags
	Message []byte // borrowed, for Codec.Decode
}

// BundleFeaturesRequest asks what bundles can do.
type BundleFeaturesRequest struct{}

// BundleFeaturesReply answers a BundleFeaturesRequest. The codec adds the flags.
type BundleFeaturesReply struct{}

var (
	kindBundleControl, kindBundleControlONF = standard(33), onft(2300)
	kindBundleAdd, kindBundleAddONF         = standard(34), onft(2301)
)

func init() {
	defineMessage(kindBundleControl, since(V14), decodeBundleControl)
	defineMessage(kindBundleControlONF, between(V13, V13), decodeBundleControl)
	defineMessage(kindBundleAdd, since(V14), decodeBundleAdd)
	defineMessage(kindBundleAddONF, between(V13, V13), decodeBundleAdd)
	defineMessage(multipart(19), since(V15), func(r *request) Message {
		r.require(r.u32() == 0, ErrBundleNoScheduling) // each flag is about time
		r.skip(4)
		r.noProperties()
		return new(BundleFeaturesRequest)
	})
}

func (*BundleFeaturesReply) encode(e *encoder) {
	e.startReply().u16(uint16(BundleAtomic | BundleOrdered)).pad(6).finish()
}

func (r *request) bundleFlags() BundleFlags {
	flags := BundleFlags(r.u16())
	r.require(flags&bundleScheduled == 0 || r.version < V15, ErrBundleNoScheduling)
	r.require(flags&^(BundleAtomic|BundleOrdered) == 0, ErrBadBundleFlags)
	return flags
}

func (r *request) noProperties() {
	for kind := range r.properties() {
		r.unknownProperty(kind)
	}
}

func decodeBundleControl(r *request) Message {
	m := &BundleControl{r.u32(), BundleControlType(r.u16()), r.bundleFlags()}
	r.noProperties()
	return m
}

func (m *BundleControl) encode(e *encoder) {
	k := kindBundleControl
	if e.version < V14 {
		k = kindBundleControlONF
	}
	e.start(k).u32(m.ID).u16(uint16(m.Type)).u16(uint16(m.Flags)).finish()
}

func decodeBundleAdd(r *request) Message {
	m := &r.codec.bundleAdd
	m.ID = r.u32()
	r.skip(2)
	m.Flags = r.bundleFlags()
	r.require(len(r.b) >= HeaderLen && MessageLen(r.b) >= HeaderLen && MessageLen(r.b) <= len(r.b), ErrBundleMessageBadLen)
	if r.err != nil {
		return nil
	}
	m.Message = r.take(MessageLen(r.b))
	r.require(m.Message[0] == r.whole[0], ErrBundleBadVersion)
	r.require(XID(m.Message) == XID(r.whole), ErrBundleMessageBadXID)
	inner := decoder{b: m.Message, version: r.version}
	switch inner.header() {
	case kindFlowMod, kindFlowModNX, kindGroupMod, kindPortMod, kindPacketOut:
	default:
		r.fail(ErrBundleMessageUnsupported)
	}
	if r.more() {
		r.skip(padding(len(m.Message)))
		r.noProperties()
	}
	return m
}
