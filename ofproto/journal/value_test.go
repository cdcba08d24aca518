package journal

import (
	"bytes"
	"net/netip"
	"reflect"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

type tree struct {
	Name     string     `journal:"1"`
	Weight   int16      `journal:"2"`
	Flags    [2]bool    `journal:"3"`
	Address  netip.Addr `journal:"4"`
	Optional *uint8     `journal:"5"`
	Children []any      `journal:"6"`
	Data     []byte     `journal:"7"`
}

func init() { Register(map[uint64]any{1000: &tree{}}) }

var sampleTree = &tree{"a", -3, [2]bool{false, true}, netip.MustParseAddr("::1"), new(uint8(0)), []any{&tree{Name: "b"}}, bytes.Repeat([]byte{200}, 300)}

func TestValuesComeBackThoughTheirTypeChanged(t *testing.T) {
	encoded, same := Marshal(sampleTree), new(tree)
	if err := Unmarshal(encoded, same); err != nil || !reflect.DeepEqual(same, sampleTree) {
		t.Errorf("got %+v and %v, want %+v", same, err, sampleTree)
	}
	type later struct {
		Added   string `journal:"8"`
		Flags   []bool `journal:"3"`
		Wider   int64  `journal:"2"`
		Renamed string `journal:"1"`
		scratch int    `journal:"-"`
	}
	got, want := later{}, later{Flags: []bool{false, true}, Wider: -3, Renamed: "a", scratch: 0}
	if err := Unmarshal(encoded, &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
}

func TestEveryFieldIsStoredByItsName(t *testing.T) {
	for want := range flow.NumFields {
		var got flow.FieldID
		encoded := Marshal(&want)
		if err := Unmarshal(encoded, &got); err != nil || got != want || string(encoded[1:]) != want.String() {
			t.Errorf("field %d is stored as %q, and came back as %d and %v", want, encoded, got, err)
		}
	}
	if err := Unmarshal(Marshal(new("future")), new(flow.FieldID)); err == nil {
		t.Error("an unknown field was read")
	}
}

func FuzzValue(f *testing.F) {
	f.Add(Marshal(sampleTree))
	f.Add([]byte("\xa8\xa0\xe1\xd3\x0a\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		upgradeValue(&Decoder{b: data})
		first, second := new(tree), new(tree)
		if Unmarshal(data, first) != nil {
			return
		}
		if err := Unmarshal(Marshal(first), second); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v came back as %+v and %v", first, second, err)
		}
	})
}
