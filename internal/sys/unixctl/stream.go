package unixctl

import (
	"bytes"
	"fmt"
	"io"
	"iter"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
)

// Line is an item of a Stream.
type Line interface {
	AppendLine(text []byte) []byte
}

// Stream is List for items that are too many to hold. They are asked for as fast as the
// client reads, outside any Wrapper, and each need be valid only until the next.
func Stream[T Line](items iter.Seq[T]) fmt.Stringer { return itemStream[T]{items} }

type itemStream[T Line] struct{ items iter.Seq[T] }

// piecewise is a report whose text comes in pieces, each of whole lines that are safe for a terminal.
type piecewise interface {
	pieces(yield func([]byte) bool)
}

const pieceSize = 64 << 10

func (s itemStream[T]) pieces(yield func([]byte) bool) {
	var piece []byte
	for item := range s.items {
		begin := len(piece)
		if piece = item.AppendLine(piece); bytes.ContainsFunc(piece[begin:], func(r rune) bool { return r < ' ' || r > '~' }) {
			piece = append(piece[:begin], logging.Printable(string(piece[begin:]))...)
		}
		if piece = append(piece, '\n'); len(piece) >= pieceSize {
			if !yield(piece) {
				return
			}
			piece = piece[:0]
		}
	}
	yield(piece)
}

func (s itemStream[T]) String() string {
	var text strings.Builder
	for piece := range s.pieces {
		text.Write(piece)
	}
	return text.String()
}

func (s itemStream[T]) MarshalJSONTo(to *jsontext.Encoder) error {
	if err := to.WriteToken(jsontext.BeginArray); err != nil {
		return err
	}
	for item := range s.items {
		if err := json.MarshalEncode(to, item); err != nil {
			return err
		}
	}
	return to.WriteToken(jsontext.EndArray)
}

// sendPieces writes a reply whose result is one string, which an encoder would want whole.
func sendPieces(w io.Writer, id jsontext.Value, report piecewise) error {
	if len(id) == 0 {
		id = jsontext.Value("null")
	}
	_, err := fmt.Fprintf(w, `{"id":%s,"error":null,"result":"`, id)
	var quoted []byte
	for piece := range report.pieces {
		if err != nil {
			return err
		}
		if quoted, err = jsontext.AppendQuote(quoted[:0], piece); err == nil {
			_, err = w.Write(quoted[1 : len(quoted)-1])
		}
	}
	if err == nil {
		_, err = io.WriteString(w, `"}`)
	}
	return err
}
