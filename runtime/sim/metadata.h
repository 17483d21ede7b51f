/* The metadata of a sparse wgmma: which two of every four elements of A are stored. The tensor
 * cores go on reading each lane's register for as long as the wgmma runs. */
#ifndef EVT_SIM_METADATA_H
#define EVT_SIM_METADATA_H

#include "sim/multiply.h"

typedef struct {
    const uint32_t *registers[LANES];
    uint32_t values[LANES]; /* when the wgmma was issued */
    Site site;
} Metadata;

/* The manual leaves a group undefined if it names one place twice. */
void evt_sim_check_places(Site site, uint32_t nibbles);

/* Fills in a Factors' `picks`. */
void evt_sim_decode_metadata(const Metadata *metadata, uint8_t *picks);

/* Reports a register that has changed since the wgmma was issued. */
void evt_sim_check_metadata(const Warp *warp, const Metadata *metadata, bool committed);

#endif
