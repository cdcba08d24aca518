package vswitch

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// finding is a setting that does not do what its writer may expect.
type finding struct {
	harmless bool
	text     string
	fix      string // a command
}

// audit reports on the settings that a change brought. What the old row
// already held has been reported, so each is reported once.
func audit(c ovsdb.Change) []finding {
	if c.New == nil {
		return nil
	}
	var findings []finding
	report := func(harmless bool, fix, format string, args ...any) {
		findings = append(findings, finding{harmless, label(c.New) + ": " + fmt.Sprintf(format, args...), fix})
	}
	for column, feature := range missingFeatures[c.Table()] {
		if isSet(c.New, column) && !isSet(c.Old, column) {
			report(false, fixColumn(c.New, column), "%s is refused: %s is not implemented", column, feature)
		}
	}
	if c.Touches("connection_mode") && c.New.Text("connection_mode") == "in-band" {
		report(false, fixColumn(c.New, "connection_mode"), "connection_mode=in-band is refused: in-band control is not implemented; the connection is out-of-band")
	}
	if c.Table() == qosTable {
		auditQoS(c, func(fix, format string, args ...any) { report(false, fix, format, args...) })
	}
	if found := contradiction(c.New); found.text != "" && found.text != contradiction(c.Old).text {
		report(false, found.fix, "%s", found.text)
	}
	if mac := c.New.Text("mac"); mac != "" && c.Touches("mac") {
		if _, err := unicastMAC(mac); err != nil {
			report(false, fixColumn(c.New, "mac"), "mac=%q is refused: %v", mac, err)
		}
	}
	if mtu := integer(c.New, "mtu_request"); mtu != requestedMTU(c.New) && c.Touches("mtu_request") {
		report(false, fixColumn(c.New, "mtu_request"), "mtu_request=%d is refused: use %d to %d", mtu, minMTU, maxMTU)
	}
	for name := range ovsdb.Pairs[string, int64](c.New.Get("timeouts")) {
		if _, known := conntrack.ParseTimeout(name); !known && c.Touches("timeouts") {
			report(false, vsctl("remove", c.New, "timeouts", atom(name)), "timeouts:%s is refused: that timeout is not implemented", name)
		}
	}
	for column, rules := range keyRules {
		if column.table != c.Table() || !c.Touches(column.name, "type") {
			continue
		}
		for key, value := range c.New.TextMap(column.name) {
			if before, had := c.Old.Lookup(column.name, key); had && before == value && !c.Touches("type") {
				continue
			}
			if harmless, verdict := judge(rules, c.New.Text("type"), key, value); verdict != "" {
				report(harmless, fixKey(c.New, column, key, value), "%s:%s=%q %s", column.name, key, value, verdict)
			}
		}
	}
	slices.SortFunc(findings, func(a, b finding) int { return strings.Compare(a.text, b.text) })
	return findings
}

// judge says what is wrong with one key of a row of the given type, if anything.
func judge(rules map[string]keyRule, rowType, key, value string) (harmless bool, verdict string) {
	rule, known := rules[key]
	switch {
	case !known:
		return false, judgeUnknown(rules, key)
	case rule.moot != "":
		return true, "has no effect: " + rule.moot
	case rule.types != nil && !slices.Contains(rule.types, rowType):
		return false, fmt.Sprintf("is refused: it is for type %s, not %s", strings.Join(rule.types, " or "), cmp.Or(rowType, "system"))
	case rule.check != nil:
		if err := rule.check(strings.TrimSpace(value)); err != nil {
			return false, "is refused: " + err.Error()
		}
	}
	return false, ""
}

func judgeUnknown(rules map[string]keyRule, key string) string {
	if strings.HasPrefix(key, foreignPrefix) {
		return ""
	}
	for prefix, feature := range missingPrefixes {
		if strings.HasPrefix(key, prefix) {
			return "is refused: " + feature + " is not implemented"
		}
	}
	return "is unknown" + suggestion(key, slices.Sorted(maps.Keys(rules)))
}

// suggestion names the candidate that word may be a slip for.
func suggestion(word string, candidates []string) string {
	if meant := nearest(word, candidates); meant != "" {
		return "; did you mean " + meant + "?"
	}
	return ""
}

// nearest returns that candidate, or "".
func nearest(word string, candidates []string) string {
	const maxSlips = 3
	best, fewest := "", min(maxSlips, len(word)/2)+1
	for _, candidate := range candidates {
		if len(word) > len(candidate)+maxSlips {
			continue
		}
		if slips := levenshtein.ComputeDistance(strings.ToLower(word), candidate); slips < fewest {
			best, fewest = candidate, slips
		}
	}
	return best
}
