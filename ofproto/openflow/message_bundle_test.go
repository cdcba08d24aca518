package openflow

import (
	"encoding/hex"
	"errors"
	"strings"
	"testing"
)

func TestBundlesOf15AreNotScheduled(t *testing.T) {
	codec := Codec{Version: V15}
	message := func(text string) []byte {
		b, _ := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
		return b
	}
	request := message("06120018 00000007 0013 0000 00000000 00000000 00000000")
	if m, err := codec.Decode(request); err != nil {
		t.Fatalf("a request for the features gives %v, %v", m, err)
	}
	if got, want := codec.AppendReply(nil, request, &BundleFeaturesReply{}), message("06130018 00000007 0013 0000 00000000 0003 000000000000"); string(got) != string(want) {
		t.Errorf("the features are %x, want %x", got, want)
	}
	if _, err := codec.Decode(message("06210010 00000008 00000001 0004 0004")); !errors.Is(err, ErrBundleNoScheduling) {
		t.Errorf("a scheduled commit gives %v", err)
	}
}
