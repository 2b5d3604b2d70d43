/* Which kernels this CPU can run. cmake/kernels.cmake gives each build's flags. */
#include "backend/cpu/kernels.h"

cpu_installer cpu_install_products_baseline, cpu_install_rowwise_baseline;

const char *cpu_tier_name(cpu_tier tier)
{
    static const char *const names[CPU_TIER_COUNT] = {"portable", "avx2", "avxvnni", "avx512",
                                                      "neon"};
    return names[tier];
}

#ifdef __x86_64__
#include <cpuid.h>

cpu_installer cpu_install_products_fma, cpu_install_rowwise_fma;
cpu_installer cpu_install_rowwise_avx2, cpu_install_integer_avx2, cpu_install_float_avx2,
    cpu_install_attention_avx2;
cpu_installer cpu_install_integer_avxvnni;
cpu_installer cpu_install_rowwise_avx512, cpu_install_integer_avx512, cpu_install_float_avx512,
    cpu_install_attention_avx512, cpu_install_integer_avx512vbmi, cpu_install_float_avx512bf16;

/* Asks the CPU itself, since __builtin_cpu_supports lacks the name in older Clangs. */
static bool has_avxvnni(void)
{
#ifdef WEIR_HAS_AVXVNNI
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI);
#else
    return false;
#endif
}

bool cpu_tier_applies(cpu_tier tier)
{
    return tier != CPU_NEON;
}

bool cpu_tier_present(cpu_tier tier)
{
    /* Every CPU with these two has F16C. */
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
                        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vnni");
    return tier == CPU_PORTABLE || (tier == CPU_AVX2 && avx2) ||
           (tier == CPU_AVXVNNI && avx2 && has_avxvnni()) || (tier == CPU_AVX512 && avx512);
}

static void install_tier(cpu_kernels *kernels, cpu_tier tier)
{
    if (__builtin_cpu_supports("fma")) { /* on baseline x86-64, fmaf is a slow call */
        cpu_install_products_fma(kernels);
        cpu_install_rowwise_fma(kernels);
    }
    if (tier >= CPU_AVX2) {
        cpu_install_rowwise_avx2(kernels);
        cpu_install_integer_avx2(kernels);
        cpu_install_float_avx2(kernels);
        cpu_install_attention_avx2(kernels);
    }
#ifdef WEIR_HAS_AVXVNNI
    if (tier == CPU_AVXVNNI) {
        /* Q2_K takes four multiplies to a group, which are cheaper on AVX2's 16-bit sums. */
        const cpu_matmul narrow = kernels->fast[FORMAT_Q2_K];
        cpu_install_integer_avxvnni(kernels);
        kernels->fast[FORMAT_Q2_K] = narrow;
    }
#endif
    if (tier >= CPU_AVX512) {
        cpu_install_rowwise_avx512(kernels);
        cpu_install_integer_avx512(kernels);
        cpu_install_float_avx512(kernels);
        cpu_install_attention_avx512(kernels);
        if (__builtin_cpu_supports("avx512vbmi"))
            cpu_install_integer_avx512vbmi(kernels);
        /* Intel's vdpbf16ps is slower than the two FMAs that it stands for. */
        if (__builtin_cpu_supports("avx512bf16") && !__builtin_cpu_is("intel"))
            cpu_install_float_avx512bf16(kernels);
    }
}

#else /* AArch64 */
#include "base/system.h"

cpu_installer cpu_install_rowwise_neon, cpu_install_integer_neon, cpu_install_float_neon,
    cpu_install_attention_neon;

bool cpu_tier_applies(cpu_tier tier)
{
    return tier == CPU_PORTABLE || tier == CPU_NEON;
}

bool cpu_tier_present(cpu_tier tier)
{
    /* The kernels are compiled for Armv8.2, which every core with the dot products implements. */
    return tier == CPU_PORTABLE || (tier == CPU_NEON && system_has_dot_products());
}

static void install_tier(cpu_kernels *kernels, cpu_tier tier)
{
    if (tier == CPU_NEON) {
        cpu_install_rowwise_neon(kernels);
        cpu_install_integer_neon(kernels);
        cpu_install_float_neon(kernels);
        cpu_install_attention_neon(kernels);
    }
}

#endif

void cpu_kernels_init(cpu_kernels *kernels, cpu_tier tier)
{
    *kernels = (cpu_kernels){0};
    cpu_install_products_baseline(kernels);
    cpu_install_rowwise_baseline(kernels);
    install_tier(kernels, tier);
}
