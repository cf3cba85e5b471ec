<?php
// Moving customers to Shopdoor and back, on the command line. Each step is safe to repeat.

namespace Shopdoor;

/** What stays once the plugin is gone. */
const PASSWORDS_PLUGIN = <<<'PHP'
    <?php
    /**
     * Plugin Name: Passwords from Shopdoor
     * Description: Checks the Argon2 passwords that Shopdoor handed back, and keeps disabled customers out.
     */

    add_action('wp_authenticate', fn($login, $password) => $GLOBALS['shopdoor_untrimmed'] = $password, PHP_INT_MAX, 2);
    add_filter('check_password', function ($right, $password, $hash) {
        if ($right || !str_starts_with($hash, '$argon2')) {
            return $right;
        }
        $typed = wp_unslash($GLOBALS['shopdoor_untrimmed'] ?? $password);
        return password_verify(class_exists('Normalizer') ? (string) Normalizer::normalize($typed) : $typed, $hash);
    }, 10, 3);
    add_filter('allow_password_reset', fn($allow, $id) => get_userdata($id)->user_pass === '!disabled' ? false : $allow, 10, 2);

    PHP;

function fail(string $why): void {
    fwrite(STDERR, "$why\n");
    exit(1);
}

function require_single_site(): void {
    if (is_multisite()) {
        fail('Shopdoor does not work in a multisite network.');
    }
}

/** Prints the users that are not yet linked, for `shopdoor import`. */
function export(): void {
    require_single_site();
    $csv = fopen('php://output', 'w');
    fputcsv($csv, ['external_id', 'email', 'password_hash'], ',', '"', '');
    for ($page = 1; $users = get_users(['orderby' => 'ID', 'number' => 500, 'paged' => $page, 'count_total' => false]); $page++) {
        foreach ($users as $user) {
            if (!is_staff($user) && !$user->shopdoor_id) {
                fputcsv($csv, [external_id($user), address_of($user), $user->user_pass], ',', '"', '');
            }
        }
        wp_cache_flush_runtime();
    }
}

/** The customers in the output of `shopdoor export`, on standard input. */
function read_customers(): array {
    $header = fgetcsv(STDIN, 0, ',', '"', '') ?: [];
    if (array_diff(['email', 'shopdoor_id', 'external_id', 'active', 'email_verified', 'password_hash'], $header)) {
        fail('Give this the output of `shopdoor export`.');
    }
    for ($customers = []; $cells = fgetcsv(STDIN, 0, ',', '"', '');) {
        if (count($cells) !== count($header)) {
            fail('The output of `shopdoor export` is cut short.');
        }
        // The export puts an apostrophe before what a spreadsheet would take for a formula.
        $row = array_combine($header, preg_replace("/^'(?='*(\\d|\\s*[-=+@]))/", '', $cells));
        $customers[] = ['id' => $row['shopdoor_id']] + $row;
    }
    return $customers;
}

/**
 * Links each customer's user, and stores the hash that $hash_for gives. Returns those who have no user.
 * Known users come first, so that every address is with its present owner before any is matched.
 */
function link_all(array $customers, callable $hash_for, bool $create): array {
    global $wpdb;
    add_filter('pre_wp_mail', '__return_true');
    follow_changes();
    $links = "SELECT meta_value, user_id FROM $wpdb->usermeta WHERE meta_key = 'shopdoor_id' ORDER BY user_id";
    $linked = array_column($wpdb->get_results($links, ARRAY_A), 'user_id', 'meta_value');
    $known = fn($customer) => is_linked($user = get_userdata($linked[$customer['id']] ?? 0)) ? $user : imported_user($customer);
    $by_address = fn($customer) => $known($customer)
        ?? ($create || email_exists($customer['email']) ? user_by_address($customer, true) : null);
    foreach ([$known, $by_address] as $find) {
        foreach ($customers as $number => $customer) {
            if (($user = $find($customer)) instanceof \WP_User) {
                $linked[$customer['id']] = $user->ID;
                if (link_user($user, $customer, $hash_for($customer, $user))->user_email) {
                    unset($customers[$number]);
                }
            }
            wp_cache_flush_runtime();
        }
    }
    return $customers;
}

/** Removes WordPress's copy of every password that Shopdoor has. */
function adopt(): void {
    require_single_site();
    link_all(read_customers(), fn($customer, $user) => $customer['password_hash'] ? NO_PASSWORD : $user->user_pass, false);
    delete_option('shopdoor_handed_back');
}

/** Gives every customer a user with their present address and password. Remove this plugin next. */
function hand_back(): void {
    require_single_site();
    $customers = read_customers();
    if (!in_array('argon2id', password_algos())) {
        fail('This PHP cannot check Argon2 passwords. Install its sodium extension, and try again.');
    }
    $file = WPMU_PLUGIN_DIR . '/shopdoor-passwords.php';
    if (@file_get_contents($file) !== PASSWORDS_PLUGIN && !@file_put_contents($file, PASSWORDS_PLUGIN)) {
        fail("Create $file as an empty file that the shop's user may write, and try again.");
    }
    update_option('shopdoor_handed_back', true);  // or a sign-in before the plugin is gone would remove a password
    $hash_for = fn($customer, $user) => $customer['active']
        ? (preg_replace('/^argon2/', '', $customer['password_hash']) ?: $user->user_pass)  // Django's have that prefix
        : '!disabled';
    foreach (link_all($customers, $hash_for, true) as $customer) {
        fwrite(STDERR, "{$customer['email']} cannot sign in: the address is too long for WordPress, or another user has it.\n");
    }
    delete_metadata('user', 0, 'shopdoor_id', '', true);
    delete_metadata('user', 0, 'shopdoor_email', '', true);
    array_map('wp_unschedule_hook', ['shopdoor_follow', 'shopdoor_invite']);
}
