module github.com/perfloom/perfloom/tools/bench

go 1.26.0

require (
	github.com/elastic/go-perf v0.0.0-20260224073651-af0ee0c731b7
	github.com/perfloom/perfloom v0.0.0
	golang.org/x/sys v0.51.0
)

require (
	github.com/cilium/ebpf v0.22.0 // indirect
	github.com/klauspost/compress v1.21.0 // indirect
)

replace github.com/perfloom/perfloom => ../..
