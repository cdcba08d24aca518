package fleet

import (
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// A switch remembers what Apply made, so that any client can later remove
// exactly that: in keys of external_ids, and in the cookie of each flow that
// the file gave none.
const (
	ledgerColumn  = "external_ids"
	settingLedger = manifest.Bookkeeping + "applied"  // wholeRow, COLUMN or COLUMN:KEY
	objectLedger  = manifest.Bookkeeping + "openflow" // of a bridge: markedFlows, or the ids of objects
	extraLedger   = manifest.Bookkeeping + "extras"   // KIND:KEY

	wholeRow    = "row"
	markedFlows = "flows"

	// Cookie marks a flow as Apply's.
	Cookie = 0x6170706c79 // "apply"
)

type ledger map[string]bool

func readLedger(row *ovsdb.Row, key string) ledger {
	text, _ := row.Lookup(ledgerColumn, key)
	l := ledger{}
	for item := range strings.FieldsSeq(text) {
		if plain, err := url.PathUnescape(item); err == nil {
			l[plain] = true
		}
	}
	return l
}

func (l ledger) String() string {
	items := slices.Sorted(maps.Keys(l))
	for i := range items {
		items[i] = url.PathEscape(items[i])
	}
	return strings.Join(items, " ")
}
