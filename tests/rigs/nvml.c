/* A stand-in for libnvidia-ml.so.1. nvml.py builds it, and writes the file that steers it: one "key value" a line.
 *
 * A GPU's keys start with its index, as in "3.temperature". A key that is absent is "not supported", and the value
 * "!15" is error 15. With -DBASIC it has only the few functions that every driver has. With -DVERSION=1.2 it refuses
 * a driver of another version. Like the real one, it has a device file open from init to shutdown. */
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define QUOTE(word) #word
#define QUOTED(macro) QUOTE(macro)

enum { OK, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, MISMATCH = 18 };
typedef unsigned int u;
typedef unsigned long long u64;
typedef uintptr_t handle; /* the index plus one; zero stands for the machine */

static char settings[1 << 17] = "\n";
static int device = -1;

static const char *find(handle gpu, const char *key) {
    char needle[96];
    int length = gpu ? sprintf(needle, "\n%d.%s ", (int)gpu - 1, key) : sprintf(needle, "\n%s ", key);
    const char *line = strstr(settings, needle);
    return line ? line + length : NULL;
}

static int status(handle gpu, const char *key, const char **value) {
    const char *everything = gpu ? find(gpu, "every_call") : NULL;
    *value = everything ? everything : find(gpu, key);
    if (!*value) return NOT_SUPPORTED;
    while (!strncmp(*value, "!hang", 5)) pause();
    if (!strncmp(*value, "!stat ", 6)) statvfs(strndup(*value + 6, strcspn(*value + 6, "\n")), &(struct statvfs){0});
    if (!strncmp(*value, "!crash", 6)) raise(SIGKILL);
    return **value == '!' ? atoi(*value + 1) : OK;
}

static int wide(handle gpu, const char *key, u64 *out) {
    const char *value;
    int code = status(gpu, key, &value);
    if (code == OK) *out = strtoull(value, NULL, 0);
    return code;
}

static int narrow(handle gpu, const char *key, u *out) {
    u64 value = 0;
    int code = wide(gpu, key, &value);
    if (code == OK) *out = (u)value;
    return code;
}

static int text(handle gpu, const char *key, char *out, u size) {
    const char *value;
    int code = status(gpu, key, &value);
    if (code == OK) snprintf(out, size, "%.*s", (int)strcspn(value, "\n"), value);
    return code;
}

#define NARROW(name, key) int nvmlDeviceGet##name(handle gpu, u *out) { return narrow(gpu, key, out); }
#define TEXT(name, key) int nvmlDeviceGet##name(handle gpu, char *out, u size) { return text(gpu, key, out, size); }

int nvmlInitWithFlags(u flags) {
    FILE *file = fopen(getenv("NVML_STAND_IN"), "r");
    settings[1 + fread(settings + 1, 1, sizeof settings - 2, file)] = 0;
    fclose(file);
    char path[4096];
    text(0, "sessions", path, sizeof path);
    file = fopen(path, "a");
    fprintf(file, "%d\n", getpid());
    fclose(file);
#ifdef VERSION
    if (text(0, "driver", path, sizeof path) || strcmp(path, QUOTED(VERSION))) return MISMATCH;
#endif
    u unused;
    int code = narrow(0, "init", &unused);
    if (code == OK && text(0, "device", path, sizeof path) == OK) device = open(path, O_RDONLY);
    return code;
}

int nvmlShutdown(void) {
    if (!find(0, "leaks")) close(device);
    device = -1;
    return OK;
}

int nvmlDeviceGetCount_v2(u *out) { return narrow(0, "count", out); }

int nvmlDeviceGetHandleByIndex_v2(u index, handle *out) {
    const char *value;
    *out = index + 1;
    return find(*out, "handle") ? status(*out, "handle", &value) : OK;
}

TEXT(Name, "model")

#ifndef BASIC
TEXT(UUID, "uuid")
TEXT(Serial, "serial")
TEXT(VbiosVersion, "vbios")
NARROW(MinorNumber, "minor")
NARROW(PersistenceMode, "persistence")
NARROW(PowerUsage, "power_milliwatts")
NARROW(EnforcedPowerLimit, "power_limit_milliwatts")
NARROW(RetiredPagesPendingStatus, "retirement_pending")
NARROW(CurrPcieLinkWidth, "pcie_width")
NARROW(MaxPcieLinkWidth, "pcie_width_max")
NARROW(MaxPcieLinkGeneration, "pcie_generation_max")
NARROW(PcieReplayCounter, "pcie_replays")

int nvmlSystemGetDriverVersion(char *out, u size) { return text(0, "driver", out, size); }
int nvmlDeviceGetCurrentClocksEventReasons(handle gpu, u64 *out) { return wide(gpu, "clock_events", out); }
int nvmlDeviceGetCurrentClocksThrottleReasons(handle gpu, u64 *out) { return wide(gpu, "throttle_reasons", out); }
int nvmlDeviceGetTemperature(handle gpu, u sensor, u *out) { return narrow(gpu, "temperature", out); }
int nvmlDeviceGetMemoryInfo(handle gpu, u64 *total) { return wide(gpu, "memory_bytes", total); }
int nvmlDeviceGetUnrepairableMemoryFlag_v1(handle gpu, u *out) { return narrow(gpu, "unrepairable", out + 1); }
int nvmlDeviceGetRepairStatus(handle gpu, u *out) { return narrow(gpu, "repair_pending", out + 1); }

int nvmlDeviceGetPciInfo_v3(handle gpu, struct { char legacy[16]; u ids[5]; char bus_id[32]; } *out) {
    return text(gpu, "pci", out->bus_id, sizeof out->bus_id);
}

int nvmlDeviceGetTemperatureThreshold(handle gpu, u which, u *out) {
    const char *keys[] = {"temperature_shutdown", "temperature_slowdown", "memory_temperature_max", "temperature_max"};
    return which < 4 ? narrow(gpu, keys[which], out) : INVALID_ARGUMENT;
}

int nvmlDeviceGetEccMode(handle gpu, u *current, u *pending) {
    narrow(gpu, "ecc", pending);
    return narrow(gpu, "ecc", current);
}

int nvmlDeviceGetMigMode(handle gpu, u *current, u *pending) {
    narrow(gpu, find(gpu, "mig_pending") ? "mig_pending" : "mig", pending);
    return narrow(gpu, "mig", current);
}

int nvmlDeviceGetTotalEccErrors(handle gpu, u uncorrected, u lifetime, u64 *out) {
    const char *keys[2][2] = {{"ecc_corrected", "ecc_corrected_lifetime"}, {"ecc_uncorrected", "ecc_uncorrected_lifetime"}};
    return wide(gpu, keys[uncorrected][lifetime], out);
}

int nvmlDeviceGetRemappedRows(handle gpu, u *corrected, u *uncorrected, u *pending, u *failed) {
    narrow(gpu, "remap_pending", pending);
    narrow(gpu, "remap_failed", failed);
    return narrow(gpu, "remapped_rows", uncorrected);
}

int nvmlDeviceGetRetiredPages(handle gpu, u double_bit, u *count, u64 *pages) {
    int code = narrow(gpu, "retired_pages", count);
    if (!double_bit) *count = 0;
    return code;
}

int nvmlDeviceGetSramEccErrorStatus(handle gpu, struct { u version; u64 counts[11]; u exceeded; } *out) {
    return out->version == 0x01000068 ? narrow(gpu, "sram_threshold_exceeded", &out->exceeded) : 25;
}

int nvmlDeviceGetGpuFabricInfoV(handle gpu, struct { u version; char id[16]; u status, clique, state, health; } *out) {
    narrow(gpu, "fabric_status", &out->status);
    narrow(gpu, "fabric_health", &out->health);
    return narrow(gpu, "fabric_state", &out->state);
}

int nvmlDeviceGetNvLinkState(handle gpu, u link, u *out) {
    u links = 0, up = 0;
    int code = narrow(gpu, "nvlinks", &links);
    narrow(gpu, "nvlinks_up", &up);
    *out = link < up;
    return code ? code : link < links ? OK : INVALID_ARGUMENT;
}

int nvmlDeviceGetNvLinkErrorCounter(handle gpu, u link, u counter, u64 *out) {
    return link == 0 && counter == 2 ? wide(gpu, "nvlink_errors_before_hopper", out) : NOT_SUPPORTED;
}

struct field { u id, scope; long long time, latency; u type, code; u64 value; };

int nvmlDeviceGetFieldValues(handle gpu, int count, struct field *fields) {
    for (struct field *field = fields; field < fields + count; field++) {
        const char *key = field->scope       ? NULL
                          : field->id == 82  ? "memory_temperature"
                          : field->id == 91  ? "nvlinks"
                          : field->id == 162 ? "nvlink_recoveries"
                          : field->id == 163 ? "nvlink_errors"
                          : field->id == 230 ? "recovery_action"
                                             : NULL;
        field->type = 3;
        field->value = 1; /* as rubbish, for a caller that forgets to look at the field's own code */
        field->code = key ? wide(gpu, key, &field->value) : NOT_SUPPORTED;
    }
    return OK;
}
#endif
