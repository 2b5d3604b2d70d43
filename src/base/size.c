#include "base/size.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char units[] = "KMGT";

size_text size_format(uint64_t bytes)
{
    size_text out;
    double value = (double)bytes / 1024;
    size_t unit = 0;
    for (; value >= 1023.95 && units[unit + 1]; unit++) /* as it will be rounded */
        value /= 1024;
    if (bytes < 1024)
        snprintf(out.text, sizeof out.text, "%u bytes", (unsigned)bytes);
    else
        snprintf(out.text, sizeof out.text, "%.1f %ciB", value, units[unit]);
    return out;
}

bool size_parse(const char *text, uint64_t *bytes)
{
    char *end;
    double value = strtod(text, &end);
    if (end == text || (size_t)(end - text) != strspn(text, "0123456789."))
        return false;
    end += *end == ' ';
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        value *= (double)(KIB << 10 * (unit - units));
        end += strcasecmp(end + 1, "i") == 0 || strcasecmp(end + 1, "ib") == 0 ? 2 : 1;
    }
    if ((*end && strcasecmp(end, "b") != 0) || value >= 0x1p62)
        return false;
    *bytes = (uint64_t)value;
    return true;
}
