//go:build linux && amd64 && !guest

package symbol

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

const fuzzBudget = 4 << 20

// exercise loads whatever it is given and asks about it. It returns the number of frames found.
func exercise(t *testing.T, image []byte) (frames int) {
	e, err := parseELF(bytes.NewReader(image), int64(len(image)))
	if err != nil {
		return 0
	}
	l := loader{mem: fuzzBudget}
	f, err := l.load(e, debugSearch{})
	if err != nil {
		return 0
	}
	if f.size > fuzzBudget {
		t.Fatalf("the file takes %d bytes", f.size)
	}
	return query(t, f)
}

func query(t *testing.T, f *File) (frames int) {
	spans := slices.Clone(f.syms.byAddr[:min(len(f.syms.byAddr), 32)])
	if f.debug != nil {
		spans = append(spans, f.debug.byAddr[:min(len(f.debug.byAddr), 8)]...)
	}
	for i := uint64(0); f.goTable != nil && i < min(f.goTable.count, 32); i++ {
		spans = append(spans, span{lo: f.goTable.entry(i), hi: f.goTable.entry(i + 1)})
	}
	for _, s := range spans {
		for part := range uint64(4) {
			addr := s.lo + (s.hi-s.lo)/4*part
			got := f.AppendFrames(nil, addr)
			if len(got) > maxInlineDepth+1 {
				t.Fatalf("%d frames at %#x", len(got), addr)
			}
			frames += len(got)
			f.SymbolAt(addr)
			f.bias(Mapping{Start: s.lo, End: s.hi}, addr)
		}
	}
	if s, err := f.Lookup("entry"); err == nil && !strings.Contains(s.Name, "entry") {
		t.Fatalf("entry is %v", s)
	}
	return frames
}

func readFile(t testing.TB, path string) []byte {
	b, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func smallBinaries(t testing.TB) (images [][]byte) {
	const small = " -O2 -shared -fPIC -nostdlib -Wl,-z,noseparate-code,-z,norelro,-z,max-page-size=16,--build-id "
	for _, command := range []string{
		"gcc -gdwarf-5" + small + "testdata/program.c",
		"gcc -gdwarf-3 -m32 -ffunction-sections" + small + "testdata/bare.c",
		"gcc -g -gz" + small + "testdata/bare.c",
		"gcc -g -Wl,--compress-debug-sections=zstd" + small + "testdata/bare.c",
		"clang-19 -g -ffunction-sections" + small + "testdata/program.c",
	} {
		images = append(images, readFile(t, build(t, command)))
	}
	return images
}

func FuzzELF(f *testing.F) {
	for _, image := range smallBinaries(f) {
		f.Add(image)
	}
	f.Fuzz(func(t *testing.T, image []byte) { exercise(t, image) })
}

func strippedGo(t testing.TB) string {
	path := filepath.Join(t.TempDir(), "gopher")
	run(t, "", "go", "build", "-ldflags=-s -w", "-o", path, "./testdata/gopher")
	return path
}

// A whole Go binary is too large to fuzz, so this takes the start of each table.
func FuzzGoTable(f *testing.F) {
	seed := open(f, strippedGo(f), Options{}).goTable
	const count = 8
	funcs := make([]byte, 8*(count+1))
	for i := range uint64(count + 1) {
		binary.LittleEndian.PutUint32(funcs[8*i:], uint32(seed.entry(i)-seed.text))
		binary.LittleEndian.PutUint32(funcs[8*i+4:], uint32(len(funcs)))
		funcs = append(funcs, seed.function(i).record[:96]...)
	}
	f.Add(funcs, seed.programs[:2048], seed.names[:512], seed.units[:64], seed.funcData[:512])
	f.Fuzz(func(t *testing.T, funcs, programs, names, units, funcData []byte) {
		for _, layout := range goLayouts {
			query(t, &File{goTable: &goTable{
				goLayout: layout, quantum: 1, count: count,
				funcs: funcs, programs: programs, names: names, files: names, units: units, funcData: funcData,
			}})
		}
	})
}

func FuzzText(f *testing.F) {
	f.Add("ffffffff81000000 T _text\nffffffffc0000040 t entry\t[nf_nat]\n")
	f.Add("1000 100 _ZN3geo3BoxIlE7longestEv\n0x1040 0x20 _RNvNtCs1234_7mycrate3foo3bar\n")
	f.Fuzz(func(t *testing.T, text string) {
		if file, err := parseKallsyms(strings.NewReader(text), fuzzBudget); err == nil {
			query(t, file)
		}
		if file, err := parseJITMap(strings.NewReader(text), fuzzBudget); err == nil {
			query(t, file)
		}
	})
}

func TestSymbolsThatShareOneLongName(t *testing.T) {
	table := elfSyms{e: &elfFile{word: 8}, entries: make([]byte, 24*10_000), names: bytes.Repeat([]byte("x"), maxName)}
	if err := new(symtab).addELF(table, new(budget(fuzzBudget))); !errors.Is(err, errDamaged) {
		t.Errorf("got %v", err)
	}
}

func TestDamagedFiles(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, whole := range append(smallBinaries(t), readFile(t, strippedGo(t))) {
		if exercise(t, whole) == 0 {
			t.Fatal("the undamaged file has no frames")
		}
		for range min(300, 50<<20/len(whole)) {
			image := slices.Clone(whole)
			for range 1 + random.IntN(len(image)/500) {
				copy(image[random.IntN(len(image)):], []byte{0xff, 0xff, 0xff, 0x7f, 0, 1, byte(random.Uint32())}[random.IntN(7):])
			}
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			exercise(t, image)
			runtime.ReadMemStats(&after)
			if n := after.TotalAlloc - before.TotalAlloc; n > 16*fuzzBudget {
				t.Fatalf("a damaged file of %d bytes allocated %d", len(image), n)
			}
		}
	}
}
