/* Prints the OpenAPI file. */
#include "mds/api/openapi.h"

#include <stdio.h>

int main(void)
{
    g_autofree char *text = bh_api_openapi();
    return fputs(text, stdout) < 0 || fflush(stdout) != 0;
}
