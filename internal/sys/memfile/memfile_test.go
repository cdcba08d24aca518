package memfile

import (
	"io"
	"os"
	"path/filepath"
	"testing"
)

func TestOnlyAPrivateFileIsOpenedAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state")
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	var last string
	expect := func(want string) {
		t.Helper()
		file, err := Open(path)
		check(err)
		defer file.Close()
		got, err := io.ReadAll(file)
		check(err)
		if last = file.Name(); string(got) != want || room(last) < 0 {
			t.Fatalf("%s holds %q, want %q in memory", last, got, want)
		}
		_, err = file.WriteString("x")
		check(err)
	}
	expect("")
	expect("x")
	check(os.Chmod(path, 0o640))
	expect("")

	check(Remove(path))
	other := filepath.Join(t.TempDir(), "other")
	check(os.WriteFile(other, []byte("kept"), 0o600))
	check(os.Symlink(other, path))
	expect("")
	check(Remove(path))
	if _, err := os.Stat(last); err == nil {
		t.Errorf("%s is left behind", last)
	}
	if text, _ := os.ReadFile(other); string(text) != "kept" {
		t.Errorf("the other file holds %q", text)
	}
}
