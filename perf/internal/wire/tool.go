package wire

import "github.com/perfloom/perfloom/uapi"

// The record types that the perf tool adds to the kernel's. No UAPI header has
// them. They never end in a sample id.
const (
	TypeAttr uapi.RecordType = FirstToolType + iota
	TypeEventType
	TypeTracingData
	TypeBuildID
	TypeFinishedRound
	TypeIDIndex
	TypeAuxtraceInfo
	TypeAuxtrace
	TypeAuxtraceError
	TypeThreadMap
	TypeCPUMap
	TypeStatConfig
	TypeStat
	TypeStatRound
	TypeEventUpdate
	TypeTimeConv
	TypeFeature
	TypeCompressed
	TypeFinishedInit
	TypeCompressed2
	TypeBPFMetadata
)

// FirstToolType is the lowest record type that the kernel leaves to tools.
const FirstToolType = 64

var toolTypeNames = map[uapi.RecordType]string{
	TypeAttr:          "ATTR",
	TypeEventType:     "EVENT_TYPE",
	TypeTracingData:   "TRACING_DATA",
	TypeBuildID:       "BUILD_ID",
	TypeFinishedRound: "FINISHED_ROUND",
	TypeIDIndex:       "ID_INDEX",
	TypeAuxtraceInfo:  "AUXTRACE_INFO",
	TypeAuxtrace:      "AUXTRACE",
	TypeAuxtraceError: "AUXTRACE_ERROR",
	TypeThreadMap:     "THREAD_MAP",
	TypeCPUMap:        "CPU_MAP",
	TypeStatConfig:    "STAT_CONFIG",
	TypeStat:          "STAT",
	TypeStatRound:     "STAT_ROUND",
	TypeEventUpdate:   "EVENT_UPDATE",
	TypeTimeConv:      "TIME_CONV",
	TypeFeature:       "FEATURE",
	TypeCompressed:    "COMPRESSED",
	TypeFinishedInit:  "FINISHED_INIT",
	TypeCompressed2:   "COMPRESSED2",
	TypeBPFMetadata:   "BPF_METADATA",
}

// ToolTypeName returns the name of one of the perf tool's record types, or "".
func ToolTypeName(t uapi.RecordType) string { return toolTypeNames[t] }
