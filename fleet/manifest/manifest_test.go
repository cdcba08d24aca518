package manifest

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
)

const sample = `other_config: {pmd-cpu-mask: 0x6}
bridges:
  - name: br0
    protocols: [OpenFlow13, openflow15]
    controllers: ["ptcp:6653"]
    ports:
      - eth0
      - {name: vm, type: internal, tag: 5, external_ids: {iface-id: "a: b"}}
      - name: bond0
        other_config: {lacp-time: fast}
        interfaces: [eth1, {name: eth2, mtu_request: 9000}]
    flows: |
      # first
      in_port=vm,actions=drop # why

      actions=output:"odd#name"
`

func written(t testing.TB, text string) string {
	t.Helper()
	file, err := Parse("f", []byte(text))
	if err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	var out bytes.Buffer
	if err := file.Write(&out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestParse(t *testing.T) {
	file, err := Parse("f", []byte(sample))
	if err != nil {
		t.Fatal(err)
	}
	bridge := file.Children[BridgeTable][0]
	vm, local := bridge.Children[PortTable][1], bridge.Children[PortTable][3]
	got := fmt.Sprint(file.Get("other_config"), bridge.Get("protocols"), vm.Get("tag"), vm.Children[InterfaceTable][0].Text("type"),
		local.Name, local.Children[InterfaceTable][0].Text("type"), bridge.Objects[Flow])
	for _, want := range []string{"0x6", "OpenFlow15", "5", "internalbr0internal", `{{f 14} in_port=vm,actions=drop} {{f 16} actions=output:"odd#name"}`} {
		if !strings.Contains(got, want) {
			t.Errorf("%s lacks %s", got, want)
		}
	}
}

func TestHowAFileIsSavedChangesNothing(t *testing.T) {
	want := written(t, sample)
	for name, text := range map[string]string{
		"CRLF":     strings.ReplaceAll(sample, "\n", "\r\n"),
		"BOM":      "\ufeff" + sample,
		"comments": "---\n# a comment\n\n" + strings.Replace(sample, "bridges:\n", "\nbridges: # another\n\n", 1) + "\n\n",
		"written":  want,
	} {
		if got := written(t, text); got != want {
			t.Errorf("%s: got\n%s\nwant\n%s", name, got, want)
		}
	}
	asJSON := "\ufeff{\r\n\t\"bridges\": [{\"name\": \"br0\",\r\n\t\t\"flows\": [\"actions=drop\"]}]\r\n}\r\n"
	if got, want := written(t, asJSON), written(t, "bridges: [{name: br0, flows: actions=drop}]"); got != want {
		t.Errorf("JSON: got\n%s\nwant\n%s", got, want)
	}
}

func TestMistakesNameLineCauseAndNearestWord(t *testing.T) {
	for _, test := range []struct{ old, wrong, want string }{
		{"bridges:", "bridgez:", `f:2: "bridgez" is not a key of the open_vswitch; the nearest is "bridges"`},
		{"pmd-cpu-mask", "pmd-cpu-maks", "f:1: other_config:pmd-cpu-maks=\"0x6\" is unknown; did you mean pmd-cpu-mask?"},
		{"0x6", "zz", "f:1: other_config:pmd-cpu-mask=\"zz\" is refused: use a hexadecimal mask"},
		{"OpenFlow13", "OpenFlow31", `f:4: "OpenFlow31" is not a value of protocols; the nearest is "OpenFlow1`},
		{"tag: 5", "tga: 5", `f:8: "tga" is not a key of the port; the nearest is "tag"`},
		{"tag: 5", "tag: 5000", `f:8: tag cannot be "5000"`},
		{"tag: 5", "tag: [1, 2]", "f:8: tag cannot have 2 values"},
		{"tag: 5", "tag: 5, tag: 6", `f:8: "tag" is given twice`},
		{"tag: 5", "ofport: 5", "f:8: a file cannot set ofport"},
		{"tag: 5", "options: {n_rxq: 2}", "it is for type dpdk, not internal"},
		{"[eth1,", "[eth0,", `f:11: the interface "eth0" is declared twice, first on line 7`},
		{"- eth0", "- {type: tap}", "f:7: every port needs a name"},
		{"    ports:", "    stp_enable: true\n    ports:", "f:6: stp_enable is refused: STP is not implemented"},
		{"    ports:", "\tports:", "line 6"},
		{"bridges:", "---\nbridges:", "after its first YAML document"},
		{sample, "# nothing\n", `write "bridges: []"`},
	} {
		if _, err := Parse("f", []byte(strings.Replace(sample, test.old, test.wrong, 1))); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%q: got %v, want %s", test.wrong, err, test.want)
		}
	}
}

func TestSizeIsLimitedWithAliasesExpanded(t *testing.T) {
	text := "bridges:\n- {name: b, external_ids: {k: &big " + strings.Repeat("x", 1<<20) + "}, flows: [" + strings.Repeat("*big,", 200) + "]}"
	if _, err := Parse("f", []byte(text)); err == nil || !strings.Contains(err.Error(), "beyond 128 MiB") {
		t.Errorf("got %v", err)
	}
}

func FuzzParse(f *testing.F) {
	example, err := os.ReadFile("../../examples/switch.yaml")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sample)
	f.Add(string(example))
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := Parse("f", []byte(text)); err == nil {
			written(t, written(t, text))
		}
	})
}
