package openflow

// TableMiss is what a table does with a packet that matches no flow.
type TableMiss uint8

// The behaviours. In a TableMod, MissDefault means no change.
const (
	MissDefault TableMiss = iota
	MissController
	MissContinue
	MissDrop
)

// Toggle is a setting that a message may leave alone.
type Toggle uint8

// The values of a Toggle.
const (
	Unchanged Toggle = iota
	On
	Off
)

// Eviction flags: what decides which flow is evicted.
const (
	EvictOther uint32 = 1 << iota
	EvictImportance
	EvictLifetime

	NoEvictionFlags = ^uint32(0)
)

// TableMod configures a table, or TableAll.
type TableMod struct {
	Table                  uint8
	Miss                   TableMiss
	Eviction, Vacancy      Toggle
	EvictionFlags          uint32 // or NoEvictionFlags
	VacancyDown, VacancyUp uint8  // percentages, if Vacancy is On
}

// TableDescRequest asks for the configuration of all tables.
type TableDescRequest struct{}

// TableDesc is a table's configuration.
type TableDesc struct {
	Table                           uint8
	Eviction, VacancyEvents         bool
	EvictionFlags                   uint32
	VacancyDown, VacancyUp, Vacancy uint8
}

// TableDescReply answers a TableDescRequest.
type TableDescReply struct{ Tables []TableDesc }

// TableReason is why a TableStatus is sent.
type TableReason uint8

// The reasons.
const (
	TableVacancyDown TableReason = 3 + iota
	TableVacancyUp
)

// TableStatus reports that a table's vacancy has crossed a threshold. It exists from 1.4 on.
type TableStatus struct {
	Reason TableReason
	Desc   TableDesc
}

// Bits of a table's configuration.
const (
	tableMissBits uint32 = 3 // before 1.3, a TableMiss counted from MissController
	tableEviction uint32 = 4
	tableVacancy  uint32 = 8
)

// The properties of a table's configuration.
const (
	propertyEviction = 2
	propertyVacancy  = 3
)

func init() {
	defineMessage(standard(typeTableMod), since(V11), decodeTableMod)
	defineMessage(multipart(14), since(V14), bare[TableDescRequest])
}

func toggle(on bool) Toggle {
	if on {
		return On
	}
	return Off
}

func decodeTableMod(r *request) Message {
	m := &TableMod{Table: uint8(r.u32() >> 24), EvictionFlags: NoEvictionFlags}
	config := r.u32()
	r.require(config&^(tableMissBits|bit(r.version >= V14, tableEviction|tableVacancy)) == 0, ErrTableModBadConfig)
	if miss := TableMiss(config&tableMissBits) + MissController; r.version < V13 && miss <= MissDrop {
		m.Miss = miss
	}
	if r.version < V14 {
		return m
	}
	m.Eviction, m.Vacancy = toggle(config&tableEviction != 0), toggle(config&tableVacancy != 0)
	for kind := range r.properties() {
		switch kind {
		case propertyEviction:
			m.EvictionFlags = r.u32()
		case propertyVacancy:
			m.VacancyDown, m.VacancyUp = r.u8(), r.u8()
			r.require(r.u16()>>8 == 0 && m.VacancyDown <= m.VacancyUp && m.VacancyUp <= 100, ErrBadPropertyValue)
		default:
			r.unknownProperty(kind)
		}
	}
	return m
}

func (t *TableDesc) write(e *encoder, start int) {
	e.u16(0).u8(t.Table).pad(1).u32(bit(t.Eviction, tableEviction) | bit(t.VacancyEvents, tableVacancy))
	if t.EvictionFlags != NoEvictionFlags {
		e.property32(propertyEviction, t.EvictionFlags)
	}
	if t.VacancyEvents {
		e.property(propertyVacancy, []byte{t.VacancyDown, t.VacancyUp, t.Vacancy, 0})
	}
	e.setLength(start, start)
}

func (m *TableDescReply) encode(e *encoder) { replyWith(e, m.Tables, (*TableDesc).write) }

func (m *TableStatus) encode(e *encoder) {
	if e.version >= V14 {
		e.start(standard(31)).u8(uint8(m.Reason)).pad(7)
		m.Desc.write(e, len(e.b))
		e.finish()
	}
}
