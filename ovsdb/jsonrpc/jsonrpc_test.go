package jsonrpc

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
)

func decode(t *testing.T, text []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return value
}

// FuzzParse walks the index to rebuild the text, and has the standard library compare the two.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{`{"b":[1,-2.5e3,{}],"a":null,"b":"\"\\"}`, ` [true , false,"\u00e9,:[", [[]]] `, `"a\\"`, `0`, `[1,`, "\"\xff\""} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		value, err := Parse(text)
		if err != nil {
			return
		}
		want := decode(t, bytes.TrimPrefix(text, []byte("\uFEFF")))
		if got := decode(t, []byte(value.Canonical())); !reflect.DeepEqual(got, want) {
			t.Fatalf("%q became %s", text, value.Canonical())
		}
	})
}

func TestInt(t *testing.T) {
	for text, want := range map[string]any{
		"-9223372036854775808": int64(-1 << 63), "1e3": int64(1000), "2.0": int64(2),
		"9223372036854775808": nil, "1.5": nil, "1e999": nil, `"1"`: nil,
	} {
		value, _ := Parse([]byte(text))
		if got, ok := value.Int(); ok != (want != nil) || ok && got != want {
			t.Errorf("%s: Int() = %d, %t; want %v", text, got, ok, want)
		}
	}
}

func TestReaderSplitsMessages(t *testing.T) {
	long := strings.Repeat("x", 2*keptBufferBytes)
	for _, test := range []struct {
		wrap   func(io.Reader) io.Reader
		params []string
	}{
		{iotest.OneByteReader, []string{"a", "}", "c"}},
		{iotest.HalfReader, []string{"a", long, "b", long, long, "c"}},
	} {
		var stream []byte
		for _, param := range test.params {
			stream = append(AppendRequest(stream, "1", "echo", `["`+param+`"]`), '\n')
		}
		reader := NewReader(test.wrap(bytes.NewReader(stream)), len(long)+100)
		for i, want := range test.params {
			if m, err := reader.Read(); err != nil || m.Params.At(0).Text() != want {
				t.Fatalf("message %d: %.20s, %v", i, m.Params.Raw(), err)
			}
		}
		if _, err := reader.Read(); !errors.Is(err, io.EOF) {
			t.Errorf("at the end: %v", err)
		}
	}
}

func TestReaderRefuses(t *testing.T) {
	nested := func(depth int) string {
		return `{"method":"echo","params":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + "}"
	}
	for text, want := range map[string]string{
		nested(MaxDepth):                  "",
		nested(MaxDepth + 1):              "levels deep",
		`["` + strings.Repeat("x", 10000): "the limit is 5000 bytes",
		strings.Repeat(" ", 10000):        "the limit is 5000 bytes",
		`[]`:                              "not an object",
		`{"method":"echo","params":1}`:    `no "params" array`,
		`{"result":1,"extra":1}`:          `member "extra"`,
		"GET / HTTP/1.1":                  "invalid character",
	} {
		_, err := NewReader(strings.NewReader(text), 5000).Read()
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}
