package journal

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

func TestACutFileGivesWholeCommits(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal")
	f, err := Replace(path, func(*File) {})
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	ends := []int{f.Size()}
	for range 3 {
		for range 3 {
			f.Begin(KindSection)
			f.Bytes(make([]byte, spillBytes*2/3))
		}
		if err := f.Commit(); err != nil {
			t.Fatal(err)
		}
		ends = append(ends, f.Size())
	}
	for commits := 3; commits > 0; commits-- {
		for missing, size := range []int{ends[commits], ends[commits] - 1, ends[commits-1] + 2*spillBytes - 9, ends[commits-1] + 3} {
			err := os.Truncate(path, int64(size))
			d, readErr := Read(path)
			if err != nil || readErr != nil {
				t.Fatal(err, readErr)
			}
			records := 0
			for range d.Records() {
				records++
			}
			if want := 3 * (commits - min(missing, 1)); records != want || d.Err() != nil {
				t.Errorf("%d bytes gave %d records and %v, want %d", size, records, d.Err(), want)
			}
		}
	}
}

func TestForeignAndDamagedFilesAreRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal")
	f, err := Replace(path, func(f *File) { f.Begin(KindCount, 1) })
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if _, err := parse(header("dpdkswitchd journal 99")); !errors.Is(err, ErrForeign) {
		t.Errorf("another format gave %v", err)
	}
	if _, err := f.file.WriteAt([]byte{9}, int64(f.Size()-1)); err != nil {
		t.Fatal(err)
	}
	if _, err := Read(path); err == nil {
		t.Error("a changed byte went unnoticed")
	}
}

func written(t *testing.T, fill func(*File)) *Reader {
	t.Helper()
	path := filepath.Join(t.TempDir(), "journal")
	f, err := Replace(path, fill)
	if err != nil {
		t.Fatal(err)
	}
	f.Close()
	r, err := Read(path)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestRecordsMayGainKindsAndMembers(t *testing.T) {
	r := written(t, func(f *File) {
		f.Begin(KindCount, 1)
		f.Begin(1000, 2, 3)
		f.Begin(KindCount, 4, 5, 6)
		f.Begin(KindCount, 7)
	})
	var got []uint64
	for kind := range r.Records() {
		if kind != KindCount {
			continue
		}
		if got = append(got, r.Uint()); r.More() {
			got = append(got, r.Uint())
		}
	}
	if want := []uint64{1, 4, 5, 7}; !slices.Equal(got, want) || r.Err() != nil {
		t.Errorf("got %v and %v, want %v", got, r.Err(), want)
	}
}

func TestAMatchComesBackFromAKeyOfAnotherLayout(t *testing.T) {
	var stored flow.Match
	copy(stored.Mask.Bytes()[:], "\x00\x00\xff\xff\x00\x00\x0f\xff\xff\xff\xff")
	copy(stored.Key.Bytes()[:], "\x00\x00\x08\x00\x00\x00\x01\x02\x03\x04\x05")
	read := func(last string) (m flow.Match, err error) {
		r := written(t, func(f *File) {
			f.writeLayout([]span{{"eth_type", 2, 4}, {"reg3", 6, 10}, {last, 10, 11}})
			for w := range flow.Word(2) {
				f.Begin(KindRule)
				f.MatchWord(w, stored.Mask.Words()[w], stored.Key.Words()[w])
			}
		})
		for range r.Records() {
			r.MatchWord(&m)
		}
		return m, r.Err()
	}
	var want flow.Match
	want.SetUint(flow.FieldEthType, 0x800)
	want.Set(flow.FieldReg0+3, nil, []byte{1, 2, 3, 4}, []byte{0x0f, 0xff, 0xff, 0xff})
	want.Set(flow.FieldCTZone, nil, []byte{0, 5}, []byte{0, 0xff})
	if got, err := read("ct_zone"); got != want || err != nil {
		t.Errorf("got %x and %v, want %x", got.Key.Bytes(), err, want.Key.Bytes())
	}
	if _, err := read("future"); !errors.Is(err, errUnknown) {
		t.Errorf("a flow that matches an unknown field gave %v, and would take more packets than it should", err)
	}
}
