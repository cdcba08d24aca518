package journal

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"testing"
)

func TestACutFileGivesWholeCommits(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal")
	f, err := Replace(path, "test", func(*File) {})
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	ends := []int{f.Size()}
	for range 3 {
		for range 3 {
			f.Bytes(make([]byte, spillBytes*2/3))
			f.Spill()
		}
		if err := f.Commit(); err != nil {
			t.Fatal(err)
		}
		ends = append(ends, f.Size())
	}
	for commits := 3; commits > 0; commits-- {
		for missing, size := range []int{ends[commits], ends[commits] - 1, ends[commits-1] + 2*spillBytes - 9, ends[commits-1] + 3} {
			err := os.Truncate(path, int64(size))
			d, readErr := Read(path, "test")
			if err != nil || readErr != nil {
				t.Fatal(err, readErr)
			}
			records := 0
			for ; d.More(); records++ {
				d.Bytes()
			}
			if want := 3 * (commits - min(missing, 1)); records != want || d.Err() != nil {
				t.Errorf("%d bytes gave %d records and %v, want %d", size, records, d.Err(), want)
			}
		}
	}
}

func TestForeignAndDamagedFilesAreRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal")
	f, err := Replace(path, "test", func(f *File) { f.Word(1) })
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if _, err := Read(path, "other"); !errors.Is(err, ErrForeign) {
		t.Errorf("another format gave %v", err)
	}
	if _, err := f.file.WriteAt([]byte{9}, int64(f.Size()-1)); err != nil {
		t.Fatal(err)
	}
	if _, err := Read(path, "test"); err == nil {
		t.Error("a changed byte went unnoticed")
	}
}

type tree struct {
	name     string
	weight   int16
	flags    [2]bool
	address  netip.Addr
	optional *uint8
	children []any
}

func init() { Register(&tree{}) }

func encodedTree() (*tree, []byte) {
	value := &tree{"a", -3, [2]bool{false, true}, netip.MustParseAddr("::1"), new(uint8(7)), []any{&tree{name: "b"}}}
	var e Encoder
	e.Value(value)
	return value, e.Encoded()
}

func TestValuesComeBackUnlessTheirTypeChanged(t *testing.T) {
	want, encoded := encodedTree()
	got, d := new(tree), NewDecoder(encoded)
	if d.Value(got); d.Err() != nil || d.More() || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v and %v, want %+v", got, d.Err(), want)
	}
	type tree struct{ Name string }
	d = NewDecoder(encoded)
	if d.Value(new(tree)); !errors.Is(d.Err(), errShape) {
		t.Errorf("a changed type gave %v", d.Err())
	}
}

func FuzzValue(f *testing.F) {
	_, encoded := encodedTree()
	f.Add(encoded)
	f.Fuzz(func(t *testing.T, data []byte) {
		first, second, d := new(tree), new(tree), NewDecoder(data)
		if d.Value(first); d.Err() != nil {
			return
		}
		var e Encoder
		e.Value(first)
		if NewDecoder(e.Encoded()).Value(second); !reflect.DeepEqual(first, second) {
			t.Errorf("%+v came back as %+v", first, second)
		}
	})
}
