package vswitch

import (
	"cmp"
	"context"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// CompatibleVersion is the release of Open vSwitch whose clients are served. They
// compare ovs_version with the releases that brought a feature, so it holds no more than that.
const CompatibleVersion = "4.0.0"

// lookupPatience bounds the search for the host's full name, as the network may be waiting for the switch.
const lookupPatience = 2 * time.Second

// Identify says in the root row which software and host this is, as ovs-ctl does at each
// start, and from the same files in configDir. An ID or a name that the row has stays.
func (s *Switch) Identify(configDir string) error {
	configured := func(name string) string {
		text, _ := os.ReadFile(filepath.Join(configDir, name)) // most hosts have none
		return strings.TrimSpace(string(text))
	}
	ids := map[string]string{"system-id": cmp.Or(configured("system-id.conf"), uuid.NewString())}
	var named bool
	s.DB.View(func(v ovsdb.View) {
		for _, root := range v.Rows(switchTable) {
			_, named = root.Lookup("external_ids", "hostname")
		}
	})
	if !named {
		ids["hostname"] = fullHostname()
	}
	return s.DB.UpdateStatus(func(txn *ovsdb.Txn) error {
		root := txn.Rows(switchTable)[0]
		maps.Copy(ids, root.TextMap("external_ids"))
		ids["rundir"] = s.RunDir
		values := ovsdb.Values{
			"external_ids": ovsdb.MapOf(ids), "ovs_version": ovsdb.Of(CompatibleVersion), "db_version": optional(txn.Schema().Version),
			"system_type":    ovsdb.Of(cmp.Or(configured("system-type.conf"), osRelease("ID"))),
			"system_version": ovsdb.Of(cmp.Or(configured("system-version.conf"), osRelease("VERSION_ID"))),
		}
		maps.DeleteFunc(values, func(column string, _ ovsdb.Datum) bool { return root.Table().Column(column) == nil })
		return txn.Set(switchTable, root.UUID(), values)
	})
}

// fullHostname is what "hostname -f" prints, or else the short name.
func fullHostname() string {
	name, _ := os.Hostname() // uname cannot fail
	ctx, cancel := context.WithTimeout(context.Background(), lookupPatience)
	defer cancel()
	full, _ := net.DefaultResolver.LookupCNAME(ctx, name)
	return cmp.Or(strings.TrimSuffix(full, "."), name)
}

// osRelease reads a variable of os-release(5).
func osRelease(variable string) string {
	text, _ := os.ReadFile("/etc/os-release")
	for line := range strings.Lines(string(text)) {
		if value, found := strings.CutPrefix(line, variable+"="); found {
			return strings.Trim(value, "\"'\n")
		}
	}
	return "unknown"
}
