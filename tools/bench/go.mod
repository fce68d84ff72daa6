module github.com/perfloom/perfloom/tools/bench

go 1.26.0

require (
	github.com/perfloom/perfloom v0.0.0
	golang.org/x/sys v0.51.0
)

require github.com/cilium/ebpf v0.22.0 // indirect

replace github.com/perfloom/perfloom => ../..
