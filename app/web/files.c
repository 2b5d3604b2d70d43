#include <string.h>

#include "web/web.h"

const web_file *web_find_file(const char *path)
{
    const char *wanted = strcmp(path, "/") == 0 ? "/index.html" : path;
    for (const web_file *file = web_files; file->path; file++)
        if (strcmp(file->path, wanted) == 0)
            return file;
    return NULL;
}
