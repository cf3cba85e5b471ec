<?php
// Which user a customer is, and keeping the two in step. A $customer is an array of Shopdoor's fields.

namespace Shopdoor;

const STAFF_CAPABILITIES = [
    'edit_posts', 'edit_pages', 'moderate_comments', 'list_users', 'edit_users', 'manage_options', 'activate_plugins',
    'manage_woocommerce', 'edit_products', 'edit_shop_orders', 'view_admin_dashboard',
];
const NO_PASSWORD = '!shopdoor';  // the hash of no password
const LONGEST_ADDRESS = 100;  // that fits in user_email

function is_staff($user): bool {
    return $user instanceof \WP_User && array_intersect(STAFF_CAPABILITIES, array_keys(array_filter($user->allcaps)));
}

function is_linked($user): bool {
    return $user instanceof \WP_User && $user->shopdoor_id && !is_staff($user);
}

/** The time of registration keeps another system's ids from passing for ours. */
function external_id(\WP_User $user): string {
    return $user->ID . '@' . preg_replace('/\D/', '', $user->user_registered);
}

function address_of(\WP_User $user): string {
    return $user->shopdoor_email ?: wp_specialchars_decode($user->user_email);
}

function has_address(\WP_User $user, ?string $email): bool {
    return $email && !strcasecmp(wp_specialchars_decode($user->user_email), $email);
}

/** What user_email can hold: nothing if the address is too long, or another user has it. */
function storable_address(string $email, int $id): string {
    return strlen($email) <= LONGEST_ADDRESS && in_array(email_exists($email), [false, $id], true) ? $email : '';
}

// Linking --------------------------------------------------------------------------------------

function linked_user(array $customer): ?\WP_User {
    $likely = get_user_by('email', (string) $customer['email']);  // this has an index, and a meta value has none
    if (is_linked($likely) && $likely->shopdoor_id === $customer['id']) {
        return $likely;
    }
    $users = get_users(['meta_key' => 'shopdoor_id', 'meta_value' => $customer['id'], 'orderby' => 'ID']);
    return current(array_filter($users, 'Shopdoor\is_linked')) ?: null;
}

/** The user, not yet linked, whom this customer was imported from. */
function imported_user(array $customer): ?\WP_User {
    $id = $customer['external_id'];
    $user = get_userdata((int) $id);
    $same = $user && ($id === external_id($user) || ($id === "$user->ID" && has_address($user, $customer['email'])));
    return $same && !is_staff($user) && !$user->shopdoor_id ? $user : null;
}

/** For a customer who is neither linked nor imported. An error's code names a notice. */
function user_by_address(array $customer, bool $caught_up) {
    $handed_back = get_user_by('login', "customer-{$customer['id']}");
    if ($handed_back && !is_staff($handed_back) && !$handed_back->shopdoor_id) {
        return $handed_back;
    }
    $holder = get_user_by('email', $customer['email']);
    if (!$holder || !has_address($holder, $customer['email'])) {
        return create_user($customer);
    }
    if (is_staff($holder)) {
        return new \WP_Error('staff');
    }
    if (!$customer['email_verified']) {
        return new \WP_Error('unverified');
    }
    return $caught_up ? $holder : new \WP_Error('unavailable');  // the holder may have given the address up
}

function create_user(array $customer) {
    $login = "customer-{$customer['id']}";
    $id = wp_insert_user(wp_slash($fields = [
        'user_login' => username_exists($login) ? "$login-" . time() : $login,  // their first user has become staff
        'user_email' => storable_address($customer['email'], 0),
        'user_pass' => wp_generate_password(32),
        'display_name' => translate('Customer'),
        'role' => get_role('customer') ? 'customer' : 'subscriber',
        'meta_input' => ['shopdoor_id' => $customer['id']],
    ]));
    if (is_wp_error($id)) {
        error_log('Shopdoor: WordPress refused a new user: ' . $id->get_error_code());
        return new \WP_Error('unavailable');
    }
    do_action('woocommerce_created_customer', $id, ['user_pass' => ''] + $fields, false);
    return get_userdata($id);
}

/** WordPress's copy of the password goes, so that it cannot work again once it is replaced in Shopdoor. */
function link_user(\WP_User $user, array $customer, ?string $password_hash = null): \WP_User {
    global $wpdb;
    $password_hash ??= get_option('shopdoor_handed_back') ? $user->user_pass : NO_PASSWORD;
    update_user_meta($user->ID, 'shopdoor_id', $customer['id']);
    $wpdb->update($wpdb->users, ['user_pass' => $password_hash, 'user_activation_key' => ''], ['ID' => $user->ID]);
    clean_user_cache($user);
    set_address(get_userdata($user->ID), $customer['email']);
    set_name(get_userdata($user->ID));
    return get_userdata($user->ID);
}

/** The user, or a WP_Error, for a customer who is signing in. The lock keeps a double click from making two. */
function user_for(array $customer) {
    global $wpdb;
    $wpdb->query($wpdb->prepare('SELECT GET_LOCK(%s, 10)', "shopdoor {$customer['id']}"));
    $caught_up = follow_changes(2);
    $user = linked_user($customer) ?? imported_user($customer) ?? user_by_address($customer, $caught_up);
    $user = is_wp_error($user) ? $user : link_user($user, $customer);
    $wpdb->query($wpdb->prepare('SELECT RELEASE_LOCK(%s)', "shopdoor {$customer['id']}"));
    return $user;
}

/** Reviews are published under the display name, so it must be no part of the address. */
function set_name(\WP_User $user): void {
    global $wpdb;
    $neutral = ['Customer', ...array_column(setting('phrases'), 'Customer')];
    $from_address = $user->display_name === strstr(address_of($user), '@', true);
    $name = trim("$user->billing_first_name $user->billing_last_name") ?: translate('Customer');
    if (($from_address || in_array($user->display_name, $neutral)) && $name !== $user->display_name) {
        $wpdb->update($wpdb->users, ['display_name' => $name], ['ID' => $user->ID]);
        clean_user_cache($user);
    }
    if ($from_address && str_starts_with($user->user_login, 'customer-')) {  // as release 1.1 named its users
        $theirs = ['user_id' => $user->ID, 'comment_author' => $user->display_name];
        $wpdb->update($wpdb->comments, ['comment_author' => translate('Customer')], $theirs);
    }
}

// Following Shopdoor ---------------------------------------------------------------------------

function set_address(\WP_User $user, string $email): void {
    if ($user->shopdoor_email !== $email) {
        update_user_meta($user->ID, 'shopdoor_email', $email);
        if (!has_address($user, $email)) {
            update_user_meta($user->ID, 'billing_email', $email);  // where WooCommerce sends receipts
        }
    }
    if (!has_address($user, $email) && $user->user_email !== storable_address($email, $user->ID)) {
        wp_update_user(['ID' => $user->ID]);  // the filter below fills the address in
    }
}

function erase_user(\WP_User $user): void {
    require_once ABSPATH . 'wp-admin/includes/user.php';
    remove_action('delete_user', 'Shopdoor\erase_in_shopdoor', 0);
    add_filter('post_types_to_delete_with_user', $no_orders = fn() => ['shopdoor-none']);
    wp_delete_user($user->ID);
    remove_filter('post_types_to_delete_with_user', $no_orders);
    add_action('delete_user', 'Shopdoor\erase_in_shopdoor', 0);
}

/** WordPress's own eraser misses product reviews, spam, and comments made under an earlier address. */
add_action('delete_user', function ($id) {
    global $wpdb;
    if (is_linked($user = get_userdata($id))) {
        $theirs = "SELECT comment_ID FROM $wpdb->comments WHERE user_id = %d OR comment_author_email = NULLIF(%s, '')";
        $nobody = ['comment_author' => __('Anonymous'), 'user_id' => 0]
            + array_fill_keys(['comment_author_email', 'comment_author_url', 'comment_author_IP', 'comment_agent'], '');
        foreach ($wpdb->get_col($wpdb->prepare($theirs, $id, $user->user_email)) as $comment) {
            $wpdb->update($wpdb->comments, $nobody, ['comment_ID' => $comment]);
            clean_comment_cache($comment);
        }
    }
});

/** True once the shop has caught up. */
function follow_changes(float $seconds = INF): bool {
    for ($began = microtime(true); microtime(true) - $began < $seconds;) {
        $page = new Call('GET', '/changes?after=' . get_option('shopdoor_cursor'));
        if (!isset($page->json['next'])) {
            return false;
        }
        foreach ($page->json['changes'] ?? [] as $change) {
            if (!$user = linked_user($change) ?? imported_user($change)) {
                continue;
            }
            if ($change['email'] === null) {
                update_user_meta($user->ID, 'shopdoor_id', $change['id']);
                erase_user($user);
                continue;
            }
            link_user($user, $change, is_linked($user) ? $user->user_pass : null);
            if ($change['event'] === 'disabled') {
                \WP_Session_Tokens::get_instance($user->ID)->destroy_all();
            }
        }
        update_option('shopdoor_cursor', $page->json['next']);
        if ($page->status === 200 && !$page->json['changes']) {
            return true;
        }
    }
    return false;
}

add_filter('cron_schedules', fn($all) => $all + ['shopdoor' => ['interval' => 60, 'display' => 'Every minute']]);
add_action('init', fn() => wp_next_scheduled('shopdoor_follow') || wp_schedule_event(time(), 'shopdoor', 'shopdoor_follow'));
add_action('shopdoor_follow', fn() => follow_changes());

// What is done to a user in WordPress ----------------------------------------------------------

function kept_by_shopdoor(): string {
    $words = translate('Shopdoor keeps this customer’s email address and password. Change them there.');
    return link_to(setting('pages') . '/admin/', $words);
}

/** Whichever form or API saves a customer, the address and the password stay Shopdoor's. Staff are told so. */
add_filter('wp_pre_insert_user_data', function ($data, $update, $id, $asked) {
    if (!$update || !is_linked($user = get_userdata($id))) {
        return $data;
    }
    $email = wp_unslash($asked['user_email'] ?? '');
    $edited = $data['user_pass'] !== $user->user_pass || ($email && $email !== $user->user_email && !has_address($user, $email));
    if ($edited && (is_staff(wp_get_current_user()) || defined('WP_CLI'))) {
        wp_die(kept_by_shopdoor(), '', ['response' => 409, 'back_link' => true]);
    }
    return ['user_email' => storable_address(address_of($user), $id), 'user_pass' => $user->user_pass] + $data;
}, 10, 4);
add_filter('send_email_change_email', fn($send, $user) => $send && is_staff(get_userdata($user['ID'])), 10, 2);
add_filter('send_password_change_email', fn($send, $user) => $send && is_staff(get_userdata($user['ID'])), 10, 2);

add_action('user_profile_update_errors', function ($errors, $update, $edited) {
    if ($update && is_linked($user = get_userdata($edited->ID))) {
        if (!$user->user_email) {
            array_map([$errors, 'remove'], ['empty_email', 'invalid_email']);
        }
        if (!empty($edited->user_email) && !has_address($user, wp_specialchars_decode(wp_unslash($edited->user_email)))) {
            $errors->add('shopdoor', kept_by_shopdoor());
        }
    }
}, 10, 3);

function erase_in_shopdoor($id): void {
    if (is_linked($user = get_userdata($id)) && (new Call('DELETE', "/customers/$user->shopdoor_id"))->status !== 200) {
        $why = translate('Shopdoor does not answer, so the customer was not deleted. Try again in a minute.');
        wp_die(esc_html($why), '', ['response' => 503, 'back_link' => true]);
    }
}
add_action('delete_user', 'Shopdoor\erase_in_shopdoor', 0);

/** Shopdoor mails a link for choosing a password. While it is away, WP-Cron tries again. */
function invite($id): void {
    if (($user = get_userdata($id)) && !is_staff($user) && address_of($user)) {
        $fields = ['email' => address_of($user), 'lang' => language_tag(get_user_locale($user))];
        if (!in_array((new Call('POST', '/customers', $fields))->status, [202, 400])) {
            wp_schedule_single_event(time() + MINUTE_IN_SECONDS, 'shopdoor_invite', [$id]);
        }
    }
}
add_action('shopdoor_invite', 'Shopdoor\invite');
add_action('user_register', function ($id) {
    global $wpdb;
    if (defined('WP_IMPORTING') || is_staff($user = get_userdata($id)) || is_linked($user)) {
        return;
    }
    if (!get_option('shopdoor_handed_back')) {  // or a later import would take the password that staff typed
        $wpdb->update($wpdb->users, ['user_pass' => NO_PASSWORD], ['ID' => $id]);
        clean_user_cache($user);
    }
    invite($id);
});
add_action('profile_update', function ($id, $before) {
    $user = get_userdata($id);
    if (!is_linked($user) && $user->user_email !== $before->user_email) {
        invite($id);  // staff have corrected the address of someone whom they added
    }
}, 10, 2);
add_filter('send_retrieve_password_email', function ($send, $login, $user) {  // "Send password reset" in the admin
    invite($user->ID);
    return $send && is_staff($user);
}, 10, 3);
add_action('user_new_form', function () {
    echo '<p>', esc_html(translate('A new customer gets a mail from Shopdoor, and chooses their own password.')), '</p>';
});
