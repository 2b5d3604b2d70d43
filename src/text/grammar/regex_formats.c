#include <string.h>

#include "base/size.h"
#include "text/grammar/regex.h"

#define LEAP_YEAR "(\\d\\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)"
#define MONTH_AND_DAY                                                                              \
    "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(?!0000)(\\d{4}-" MONTH_AND_DAY "|" LEAP_YEAR "-02-29)"
#define HOUR_AND_MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_AND_MINUTE ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" HOUR_AND_MINUTE ")"
#define COUNT "\\d{1,9}"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define HEX "[0-9a-fA-F]"
#define GROUP HEX "{1,4}"
#define LABEL "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
#define ATOM "[\\w!#$%&'*+/=?^`{|}~-]+"

static const struct {
    const char *name, *pattern;
} formats[] = {
    {"date", "^" DATE "$"},
    {"time", "^" TIME "$"},
    {"date-time", "^" DATE "T" TIME "$"},
    {"duration", "^P(" COUNT "W|(?!$)(" COUNT "Y)?(" COUNT "M)?(" COUNT "D)?"
                 "(T(?!$)(" COUNT "H)?(" COUNT "M)?(" COUNT "S)?)?)$"},
    {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$"},
    {"ipv4", "^" OCTET "(\\." OCTET "){3}$"},
    /* Eight groups, or at most seven around a double colon. */
    {"ipv6", "^((" GROUP ":){7}" GROUP "|(?!(:*" HEX "+(:|$)){8})"
             "(" GROUP "(:" GROUP ")*)?::(" GROUP "(:" GROUP ")*)?)$"},
    {"hostname", "^" LABEL "(\\." LABEL ")*$"},
    {"email", "^" ATOM "(\\." ATOM ")*@" LABEL "(\\." LABEL ")+$"},
    {"uri", "^[A-Za-z][A-Za-z0-9+.-]*:([^\\x00- \"%<>\\\\^`{|}\\x7f-\\xa0]|%" HEX "{2})+$"},
};

const char *regex_of_format(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (strcmp(name, formats[i].name) == 0)
            return formats[i].pattern;
    return NULL;
}
