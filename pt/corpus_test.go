//go:build !guest

package pt_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/perfloom/perfloom/internal/testenv"
	"github.com/perfloom/perfloom/pt"
)

var corpusTraces = []string{"unzip", "foo", "qemu", "icelake", "missing-pages", "timed"}

func corpusFile(tb testing.TB, trace, file string) []byte {
	tb.Helper()
	b, err := os.ReadFile(testenv.Corpus(tb, "pt", trace, file))
	if err != nil {
		tb.Fatal(err)
	}
	return b
}

// totals is what libipt found in a trace of the corpus.
type totals struct {
	Counts    map[string]int `json:"counts"`
	TNTBits   int            `json:"tnt_bits"`
	TNTTaken  int            `json:"tnt_taken"`
	TNTHash   string         `json:"tnt_fnv1a64"`
	IPPackets int            `json:"ip_packets"`
	IPHash    string         `json:"ip_fnv1a64"`
}

func sum(packets []pt.Packet) totals {
	t := totals{Counts: map[string]int{}}
	var branches, ips []byte
	for _, p := range packets {
		t.Counts[p.Kind().String()]++
		for bits, n := p.TNT(); n > 0; n-- {
			taken := byte(bits >> (n - 1) & 1)
			branches = append(branches, taken)
			t.TNTTaken += int(taken)
		}
		if ip, ok := p.IP(); ok {
			ips = binary.LittleEndian.AppendUint64(ips, ip)
		}
	}
	hash := func(b []byte) string {
		h := fnv.New64a()
		h.Write(b)
		return fmt.Sprintf("%016x", h.Sum64())
	}
	t.TNTBits, t.TNTHash, t.IPHash = len(branches), hash(branches), hash(ips)
	t.IPPackets = t.Counts["tip"] + t.Counts["tip.pge"] + t.Counts["tip.pgd"] + t.Counts["fup"]
	return t
}

func TestCorpus(t *testing.T) {
	for _, name := range corpusTraces {
		t.Run(name, func(t *testing.T) {
			trace := corpusFile(t, name, "trace.pt")
			var expected struct{ Packets totals }
			if err := json.Unmarshal(corpusFile(t, name, "expected.json"), &expected); err != nil {
				t.Fatal(err)
			}
			var packets []pt.Packet
			d := pt.NewDecoder(trace, pt.Wire())
			for d.Next() {
				packets = append(packets, d.Packet())
			}
			if diff := cmp.Diff(expected.Packets, sum(packets)); diff != "" || d.Err() != nil {
				t.Error(diff, d.Err())
			}
		})
	}
}
